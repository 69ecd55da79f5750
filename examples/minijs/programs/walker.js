// An interpreter that walks a syntax tree of fourteen node types, and a visitor that counts them.
// Its calls are polymorphic and megamorphic, and its variables are keyed accesses.
var ROUNDS = 40;

function Node() {}
Node.prototype.accept = function (visitor) {
  visitor[this.type] = (visitor[this.type] || 0) + 1;
  for (var i = 0; i < this.children.length; i++) {
    var child = this[this.children[i]];
    if (child) child.accept(visitor);
  }
};

function define(type, constructor, children, run) {
  constructor.prototype = Object.create(Node.prototype);
  constructor.prototype.type = type;
  constructor.prototype.children = children;
  constructor.prototype.run = run;
  return function (a, b, c) { return new constructor(a, b, c); };
}

function binary(type, run) {
  return define(type, function (a, b) { this.left = a; this.right = b; }, ["left", "right"], run);
}

var number = define("number", function (value) { this.value = value; }, [],
  function (scope) { return this.value; });
var get = define("get", function (name) { this.name = name; }, [],
  function (scope) { return scope.variables[this.name]; });
var set = define("set", function (name, value) { this.name = name; this.value = value; }, ["value"],
  function (scope) { return scope.variables[this.name] = this.value.run(scope); });
var add = binary("add", function (s) { return this.left.run(s) + this.right.run(s); });
var subtract = binary("subtract", function (s) { return this.left.run(s) - this.right.run(s); });
var multiply = binary("multiply", function (s) { return this.left.run(s) * this.right.run(s); });
var and = binary("and", function (s) { return this.left.run(s) & this.right.run(s); });
var shift = binary("shift", function (s) { return this.left.run(s) >> this.right.run(s); });
var less = binary("less", function (s) { return this.left.run(s) < this.right.run(s); });
var equal = binary("equal", function (s) { return this.left.run(s) === this.right.run(s); });
var then = binary("then", function (s) { this.left.run(s); return this.right.run(s); });
var choose = define("choose",
  function (test, yes, no) { this.test = test; this.yes = yes; this.no = no; },
  ["test", "yes", "no"],
  function (scope) { return (this.test.run(scope) ? this.yes : this.no).run(scope); });
var loop = define("loop", function (test, body) { this.test = test; this.body = body; },
  ["test", "body"],
  function (scope) { while (this.test.run(scope)) this.body.run(scope); });
var call = define("call", function (name, argument) { this.name = name; this.argument = argument; },
  ["argument"],
  function (scope) {
    return scope.program[this.name].run(new Scope(scope.program, this.argument.run(scope)));
  });

function Scope(program, n) {
  this.program = program;
  this.variables = { n: n, i: 0, total: 0 };
}

function increment(name, by) { return set(name, add(get(name), by)); }

var program = {
  fibonacci: choose(less(get("n"), number(2)), get("n"),
    add(call("fibonacci", subtract(get("n"), number(1))),
        call("fibonacci", subtract(get("n"), number(2))))),
  collatz: then(
    loop(less(number(1), get("n")), then(
      set("n", choose(equal(and(get("n"), number(1)), number(0)),
        shift(get("n"), number(1)),
        add(multiply(get("n"), number(3)), number(1)))),
      increment("total", number(1)))),
    get("total")),
  survey: then(
    loop(less(get("i"), get("n")), then(
      increment("i", number(1)),
      increment("total", call("collatz", get("i"))))),
    get("total"))
};

function round() {
  var top = new Scope(program, 0), counts = {}, lines = [], name;
  lines.push("fibonacci " + call("fibonacci", number(20)).run(top));
  lines.push("collatz steps " + call("survey", number(700)).run(top));
  for (name in program) program[name].accept(counts);
  for (name in counts) lines.push(name + " " + counts[name]);
  return lines.join("\n");
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
