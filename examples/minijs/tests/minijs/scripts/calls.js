// Calls give what node gives, while their sites are warm and what they call changes.
function repeat(label, step) {
  var results = [];
  for (var i = 0; i < 12; i++) results.push(step(i));
  console.log(label + ": " + results.join(" "));
}
function returning(value) { return function () { return value; }; }

// The callee is found before the arguments run.
function Box(n) { this.n = n; }
Box.prototype.get = returning("a");
var box = new Box(1);
repeat("method replaced by an argument", function (i) {
  return box.get(i % 5 === 4 ? Box.prototype.get = returning(i) : 0);
});
var trap = { get x() { Box.prototype.get = returning("x" + traps++); } }, traps = 0;
repeat("by an argument's getter", function (i) { return box.get((i % 5 === 4 ? trap : box).x); });
var level = 0, lazy = { get echo() { level++; return function (x) { return x; }; } };
repeat("a getter changes a global argument", function () { return lazy.echo(level); });
repeat("and a captured one", function (i) {
  return { get echo() { i += 100; return function (x) { return x; }; } }.echo(i);
});
repeat("a getter, then a local one", function (i) { return lazy.echo(i) + ":" + level; });

function pick() { return "first"; }
repeat("global replaced by an argument", function (i) {
  return pick(i % 5 === 4 ? pick = returning(i) : 0);
});
function nested() { return "old"; }
function descend(depth) {
  return nested(depth ? (nested = returning("new"), repeat("inner", function () { return descend(0); })) : 0);
}
console.log("outer: " + descend(1));
function Made() { this.by = "old"; }
repeat("constructor replaced by an argument", function (i) {
  return new Made(i === 6 ? Made = function () { this.by = "new"; } : 0).by;
});
function once() { once = returning("later"); return "once"; }
repeat("global that replaces itself", function () { return once(); });
var looped = returning(0);
repeat("global assigned by for-in", function (i) {
  var result = looped();
  if (i === 6) { for (looped in { key: 1 }) result += looped; looped = returning(1); }
  return result;
});
repeat("global that is not declared", function (i) { if (i % 6 === 0) late = returning(i); return late(); });
function callTwin() { return twin() + new Twin().by; }
function choose(i) { return returning(i); }
for (var turn = 0; turn < 4; turn++) {
  var twin = choose(turn), Twin = turn & 1 ? Box : Made;
  repeat("globals declared again", callTwin);
}
repeat("a built-in replaced", function (i) {
  if (i === 6) Date = { now: returning("never") };
  return typeof Date.now();
});
function Kind() {}
repeat("constructor with a new prototype", function (i) {
  if (i % 4 === 0) Kind.prototype = { tag: i };
  return new Kind().tag;
});

// Methods change under a site that calls them directly.
function Base() {}
Base.prototype.who = returning("base");
var middle = Object.create(Base.prototype), leaf = Object.create(middle);
repeat("shadowed, deleted and relinked", function (i) {
  if (i === 3) middle.who = returning("middle");
  if (i === 5) delete middle.who;
  if (i === 7) Object.setPrototypeOf(middle, { who: returning("other") });
  if (i === 9) Object.defineProperty(middle, "who", { get: returning(returning("getter")) });
  if (i === 11) Object.defineProperty(leaf, "who", { value: returning("own") });
  return leaf.who();
});

// One map, and a different function in each object.
repeat("own", function (i) { return { f: returning(i) }.f(); });
repeat("own and spilt", function (i) { var o = { a: 0 }; o.b = 0; o.f = returning(i); return o.f(); });
repeat("of a dictionary", function (i) { var o = { a: 0, f: returning(i) }; delete o.a; return o.f(); });
repeat("of a prototype itself", function (i) { Base.prototype.who = returning(i); return Base.prototype.who(); });

// Many closures of one function, and then other code, at one site.
repeat("closures", function (i) {
  function inner() { return i; }
  function Inner() { this.i = i; }
  if (i > 8) inner = i & 1 ? Math.abs : returning("other");
  return inner(-i) + "/" + new Inner().i;
});
repeat("closures as methods", function (i) { var o = Object.create({ f: returning(i) }); return o.f(); });

// Sites of one name share a table, whatever their number of arguments.
var many = [];
function list(a, b, c, d, e, f, g, h, k) { return "" + (b === undefined) + (k === undefined); }
for (var m = 0; m < 6; m++) many.push(Object.create({ two: function (a, b) { return b; }, nine: list }));
repeat("arity", function (i) {
  var o = many[i % 6];
  return o.two(1, 2) + "," + o.two(1) + "," + o.nine(1, 2, 3, 4, 5, 6, 7, 8, 9) + o.nine(1, 2, 3, 4, 5, 6, 7, 8);
});
function count(a, b) { return arguments.length + typeof b; }
function sloppy() { return typeof this; }
function strict() { "use strict"; return typeof this; }
repeat("arguments and this", function () { return count(1) + count(1, 2, 3) + sloppy() + strict(); });

// Receivers with no map of their own.
Object.prototype.kind = strict;
var values = [1, 2.5, true, "s", box, [1]];
repeat("toString", function (i) { return values[i % 6].toString(); });
repeat("kind", function (i) { return values[i % 6].kind(); });
repeat("a number's method replaced", function (i) {
  if (i === 6) Object.prototype.hasOwnProperty = strict;
  return (i / 2).hasOwnProperty("x");
});
delete Object.prototype.kind;

// Each map has a copy of this method until there are too many, and a collection moves all that the copies hold.
var shape = { scale: 2, size: function (i) { this.last = [i]; return this.scale * this.w + this.last[0]; } };
var shapes = [];
for (m = 0; m < 6; m++) { shapes.push(Object.create(shape)); shapes[m]["p" + m] = 0; shapes[m].w = m; }
for (m = 0; m < 4; m++) {
  repeat("copies", function (i) { return shapes[i % (m < 2 ? 3 : 6)].size(i); });
  if (m < 2) shape.scale += 3; else shape.size = function () { return this.w + this.w + this.w + this.scale; };
}

// Appending, within the capacity and past it.
var grown = [], pushed = [];
repeat("append", function (i) {
  grown[i === 9 ? 12 : grown.length] = { i: i };
  if (i === 5) grown.length = 2;
  return grown.length + ":" + grown[grown.length - 1].i + ":" + typeof grown[11];
});
repeat("push", function (i) {
  return [pushed.push([i]), pushed.push(), pushed.push(i, i), pushed.push.call(pushed, "c"),
    pushed.push.apply(pushed, [[i]]), pushed.pop()].join("");
});
console.log(pushed.join(""));
