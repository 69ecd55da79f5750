// Formatting.
console.log(1, -0, 0.1 + 0.2, 1e21, 1e-7, 123456789012345680000, NaN, -Infinity, "" + -0);
console.log(true, null, undefined, "text", "é😀".length, "😀".charCodeAt(0));
console.log("%d of %s, 100%% %i", 3, "four", 2.7, "more", "%d");
console.log();
console.log([1, "a", [2]], { a: 1, b: { c: null } }, function named() {}, [], {});
console.log((255).toString(16), (1.005).toFixed(2), String(12), +"1e3", +"x");

// Hoisting, closures and calls.
console.log(hoisted(), early, typeof missing);
var early = 1;
function hoisted() { return inner(); function inner() { return local; } var local = 2; }
function counter(start) {
  return function (step) { return function () { return start += step; }; };
}
var by = counter(10), two = by(2), five = by(5);
console.log(two(), five(), two(), counter(0)(1)());
console.log((function factorial(n) { return n < 2 ? 1 : n * factorial(n - 1); })(20));
function few(a, b, c) { var d; return [a, b, c, d].join("|"); }
console.log(few(1), few(1, 2, 3, 4, 5), few.call(), few.call(null, 1, 2), few.apply(null, [3, undefined, 4]));
function count() { return arguments.length + ":" + arguments[1]; }
console.log(count(), count(1, "b", 3), few.call.call(few, null, 9));
function order(a) { return a + (a = 5) + a++ + a; }
console.log(order(1));
function place(o, i) { var first = o; o[i++] = i++; o.x = o = 3; return first.x + "," + first[0] + i; }
console.log(place([], 0));
function depth(n) { return n === 0 ? 0 : 1 + depth(n - 1); }
console.log(depth(9000));
implicit = 4;
console.log(implicit, (function () { "use strict"; return this; })());

// Statements.
function classify(x) {
  var seen = "";
  switch (x) {
    case 1: seen += "one ";
    case "1": seen += "text "; break;
    default: seen += "other ";
    case 2 + 0.5: seen += "half";
  }
  return seen;
}
console.log(classify(1), classify("" + 1), classify(2.5), classify(null));
var trail = "";
for (var i = 0; i < 6; i++) {
  switch (i % 3) { case 0: continue; case 1: break; }
  var j = 0;
  do { if (++j === 2) continue; trail += i + "" + j + " "; } while (j < 3);
  while (true) break;
}
console.log(trail);

// Objects.
function keys(o) {
  var own = [];
  for (var key in o) if (o.hasOwnProperty(key)) own.push(key);
  return own;
}
Object.defineProperty(Object.prototype, "inheritsFrom", {
  value: function (parent) {
    function Link() {}
    Link.prototype = parent.prototype;
    this.prototype = new Link();
    this.parent = parent;
  }
});
function Animal(name) { this.name = name; }
Animal.prototype.toString = function () { return "<" + this.name + ">"; };
function Dog(name) { Dog.parent.call(this, name); }
Dog.inheritsFrom(Animal);
var dog = new Dog("Rex");
console.log("" + dog, dog instanceof Animal, dog instanceof Array, "name" in dog, keys(dog));
function Other() { return [1]; }
function Primitive() { this.a = 1; return "ignored"; }
console.log(new Other(), new Primitive().a, new Primitive().constructor === Primitive);
var box = { _v: 1, get v() { return this._v; }, set v(x) { this._v = x * 2; }, 2: "b", 1: "a", _v: 3 };
box.v += 1;
console.log(box.v, box[1], box["2"], keys(box).join(), delete box[1], box[1], delete box.none);
var table = Object.create(null, { fixed: { value: 1, enumerable: true } });
table.fixed = 2;
for (i = 0; i < 200; i++) table["k" + i] = i;
for (i = 0; i < 198; i++) delete table["k" + i];
table[dog] = table[-1] = table[1.5] = "odd";
for (var key in table) console.log(key, table[key]);
console.log(delete table.fixed, table.toString, ({}).toString(), dog.hasOwnProperty("toString"));
console.log("" + new Error("bad"), new Error("worse").message, Error("x") instanceof Error);

// Arrays and strings.
var list = new Array(3);
list[5] = "f";
console.log(list.length, list[0], 0 in list, list.push(1, 2), list.pop(), list + "", list[-1], list[99]);
list.length = 2;
list.length = 6;
console.log(list[5], [].pop(), new Array(1, 2).length, Array("3")[0], [1, 2, 3][4 / 2], [7]["0"]);
console.log("abc"[1], "abc"[3], "a" < "b", "10" < "9", "ab" + "c" === "a" + "bc");
console.log("a,,b".split(","), "ab".split(""));

console.log(Math.round(2.5), Math.round(-0.2), Math.floor(-0.5), Math.max(1, 3, 2), Math.min(),
  Math.max(1, NaN), Math.pow(2, 10), Math.abs(-3), Math.sqrt(2), Math.PI, Math.random() < 1,
  Date.now() > 1e12);
