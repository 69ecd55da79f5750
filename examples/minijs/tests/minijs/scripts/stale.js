// Warms sites, changes what their cases rest on, and runs them again. Each scenario runs with sites
// that have seen one map, three, and twelve.
function scenario(maps) {
  var top = { method: function () { return "top"; }, field: 1 };
  var middle = Object.create(top), bottom = Object.create(middle), objects = [], log = [];
  for (var i = 0; i < maps; i++) {
    objects.push(Object.create(bottom));
    objects[i]["own" + i] = i;
  }
  function step(what, change) {
    change();
    var seen;
    for (var pass = 0; pass < 4; pass++) {
      for (var i = 0; i < maps; i++) {
        var now = probes[maps](objects[i], bottom, "own" + i);
        if (seen !== undefined && now !== seen) throw new Error(what + ": " + seen + ", then " + now);
        seen = now;
      }
    }
    log.push(what + ": " + seen);
  }
  function answer(text) { return function () { return text; }; }
  step("start", function () {});
  step("replace", function () { top.method = answer("replaced"); top.field = 2; });
  step("shadow", function () { middle.method = answer("middle"); bottom.field = 3; });
  step("appear", function () { top.absent = "here"; });
  step("unshadow", function () { delete middle.method; delete bottom.field; });
  step("reuse slot", function () { bottom.other = 9; delete top.absent; top.another = 8; });
  step("getter", function () {
    Object.defineProperty(top, "field", { get: answer("got"), configurable: true });
  });
  step("new getter", function () { Object.defineProperty(top, "field", { get: answer("again") }); });
  step("setter", function () {
    Object.defineProperty(middle, "added", { set: function (x) { this.caught = [x]; }, configurable: true });
  });
  step("read-only", function () { Object.defineProperty(middle, "added", { value: "fixed" }); });
  var other = { method: answer("other"), field: 4 };
  step("relink", function () { Object.setPrototypeOf(bottom, other); });
  step("field to method", function () { other.field = answer("called"); });
  step("method to field", function () { other.field = 5; });
  return log.join("\n");
}

// Three copies, so that each has sites of its own.
var probes = {
  1: function (o, parent, key) {
    var fresh = Object.create(parent), name = "field";
    fresh[key] = 0;
    fresh.added = 7;
    return [o.method(), typeof o.field, typeof o[name] === "function" || o[name], o.absent,
      fresh.added, fresh.caught, parent.field === o.field].join();
  },
  3: function (o, parent, key) {
    var fresh = Object.create(parent), name = "field";
    fresh[key] = 0;
    fresh.added = 7;
    return [o.method(), typeof o.field, typeof o[name] === "function" || o[name], o.absent,
      fresh.added, fresh.caught, parent.field === o.field].join();
  },
  12: function (o, parent, key) {
    var fresh = Object.create(parent), name = "field";
    fresh[key] = 0;
    fresh.added = 7;
    return [o.method(), typeof o.field, typeof o[name] === "function" || o[name], o.absent,
      fresh.added, fresh.caught, parent.field === o.field].join();
  }
};
var first = scenario(1);
console.log(first);
console.log(scenario(3) === first, scenario(12) === first);

// Objects that share a map have their own getters, and a getter may change the object it serves.
function withGetter(n) { return { get x() { return [n][0]; }, set x(v) { n = v; } }; }
function bump(o) { o.x = o.x + 1; return o.x; }
var sum = 0;
for (var i = 0; i < 20; i++) sum += bump(withGetter(i));
var lazy = { get x() { Object.defineProperty(this, "x", { value: ++sum, writable: true }); return 0; }, set x(v) {} };
for (i = 0; i < 20; i++) sum += bump(Object.create(lazy));
console.log(sum);

// A dictionary changes without changing its map.
function read(o) { return o.b; }
var dictionary = { a: 1, b: 2, c: 3 }, seen = [];
delete dictionary.a;
for (i = 0; i < 6; i++) {
  seen.push(read(dictionary), read(dictionary));
  if (i % 2) dictionary.b = i; else { delete dictionary.b; dictionary["d" + i] = -1; }
}
console.log(seen.join());

// Fields outgrow the object, and elements their block.
function grow(o, n) { o.a = o.b = o.c = o.d = o.e = o.f = o.g = o.h = o.i = o.j = o.k = o.l = o.m = n; return o; }
var list = [];
for (i = 0; i < 40; i++) list[i] = grow({}, i);
for (i = sum = 0; i < 45; i++) {
  if (i === 30) list.length = 35;
  if (i === 10) delete list[20];
  sum += list[i] ? list[i].a + list[i].m : 1000;
}
console.log(sum);
