// Every operator on every pair of awkward values, with both as variables and with a constant right.
var values = [0, -0, 1, -1, 2, 7, -7, 31, 33, 0.5, -2.5, 2147483647, -2147483648, 2147483648,
  4294967295, 1e21, -1e300, NaN, Infinity, "", "0", "7", " 7 ", "a", "a" + "b", "ab", "0x1f", "inf",
  true, false, null, undefined, {}, [], [3], { valueOf: function () { return [4][0]; } }];
var operators = {
  "+": function (a, b) { return [a + b, a + 1, a + 0.5, a + "s", 1 + a]; },
  "-": function (a, b) { return [a - b, a - 1, a - 0.5, -a, +a]; },
  "*": function (a, b) { return [a * b, a * 0, a * -1, a * 65536, a * 0.5]; },
  "/": function (a, b) { return [a / b, a / 2, a / 0, a / -1, a / 0.5]; },
  "%": function (a, b) { return [a % b, a % 2, a % 0, a % -1, a % 0.3]; },
  "bits": function (a, b) { return [a & b, a | b, a ^ b, ~a, a | 0, a & 4294967295, a ^ 1.5]; },
  "shifts": function (a, b) { return [a << b, a >> b, a >>> b, a >>> 0, a << 31, a >> 32]; },
  "order": function (a, b) { return [a < b, a <= b, a > b, a >= b, a < 1, a >= 0.5, a > "a"]; },
  "not order": function (a, b) { return [!(a < b), !(a <= b), !(a > b), !(a >= b)]; },
  "==": function (a, b) { return [a == b, a != b, a == null, a != undefined, a == 0, a == "7", a == true]; },
  "===": function (a, b) { return [a === b, a !== b, a === null, a === 0, a === "ab", a === true, a === NaN]; },
  "logic": function (a, b) { return [a && b, a || b, !a, a ? 1 : 2, !a || !b, a && b ? 1 : 2]; },
  "typeof": function (a, b) { return [typeof a, void a, (a, b)]; },
  "updates": function (a, b) {
    var o = { x: a, y: b }, list = [a, b], i = 0;
    return [o.x++, o.x, --o.y, list[i++]--, ++list[i], list[0], a++, a, --b];
  },
  "assignments": function (a, b) {
    var o = { x: a }, list = [a];
    return [o.x += b, o.x -= b, list[0] *= b, list[0] /= b, a %= b, a <<= b, a >>= 1, a >>>= 1,
      a |= b, a &= b, a ^= 5];
  }
};
for (var name in operators) {
  var hash = 0;
  for (var i = 0; i < values.length; i++) {
    for (var j = 0; j < values.length; j++) {
      var results = operators[name](values[i], values[j]);
      for (var k = 0; k < results.length; k++) {
        var result = results[k];
        var text = typeof result + result + (result === 0 && 1 / result);
        for (var c = 0; c < text.length; c += 2) hash = (hash * 31 + text.charCodeAt(c)) | 0;
        hash = (hash * 31 + text.charCodeAt(text.length - 1)) | 0;
      }
    }
  }
  console.log(name, hash);
}
