// Accessors, functions in fields and lengths, each often enough for its sites to hit.
function withSpill(object) {
  for (var i = 0; i < 12; i++) object["filler" + i] = i;
  return object;
}

function counter(object, step) {
  var count = 0;
  return Object.defineProperty(object, "next", {
    get: function () { return [count += step][0]; },
    set: function (to) { count = [to][0]; }
  });
}

function Link(rest) { this.rest = rest; }
Object.defineProperty(Link.prototype, "depth", {
  get: function () { return this.rest ? this.rest.depth + 1 : 0; }
});
Object.defineProperty(Link.prototype, "sink", { set: function (value) { this.sunk = value; } });
Object.defineProperty(Array.prototype, "last", { get: Array.prototype.pop, set: Array.prototype.push });

var inside = [counter({}, 1), counter({}, 10)], spilt = [counter(withSpill({}), 2), counter(withSpill({}), 20)];
var chain = null, stack = [], key = "next";
for (var i = 0; i < 200; i++) chain = new Link(chain);
for (var i = 0; i < 6; i++) {
  inside[i % 2].next = i;
  spilt[i % 2][key] = i;
  chain.sink = i;
  stack.last = i;
  stack.last = -i - 1;
  console.log(inside[i % 2].next, spilt[i % 2][key], chain.depth, chain.sink, chain.sunk, stack.last, stack.length);
}

function adder(object, amount) {
  object.add = function (to) { return to + amount; };
  return object;
}

var near = [adder({}, 1), adder({}, 2)], far = [adder(withSpill({}), 3), adder(withSpill({}), 4)];
for (var i = 0; i < 6; i++) console.log(near[i % 2].add(i), far[i % 2].add(i));

var parent = [1, 2], heir = Object.create(parent), sized = [[], "abc", heir, { length: "long" }, parent];
for (var i = 0; i < 15; i++) {
  parent.push(i);
  console.log(sized[i % 5].length, heir.length, parent.length, ("x" + i).length);
}
