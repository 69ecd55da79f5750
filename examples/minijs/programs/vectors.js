// A cloth of masses and springs falls onto a ball. Doubles, and a short-lived vector for each step
// of arithmetic.
var ROUNDS = 25;

function Vector(x, y, z) {
  this.x = x;
  this.y = y;
  this.z = z;
}
Vector.prototype = {
  plus: function (v) { return new Vector(this.x + v.x, this.y + v.y, this.z + v.z); },
  minus: function (v) { return new Vector(this.x - v.x, this.y - v.y, this.z - v.z); },
  times: function (k) { return new Vector(this.x * k, this.y * k, this.z * k); },
  dot: function (v) { return this.x * v.x + this.y * v.y + this.z * v.z; },
  norm: function () { return Math.sqrt(this.dot(this)); },
  add: function (v) { this.x += v.x; this.y += v.y; this.z += v.z; },
  subtract: function (v) { this.x -= v.x; this.y -= v.y; this.z -= v.z; },
  toString: function () {
    return "(" + this.x.toFixed(6) + ", " + this.y.toFixed(6) + ", " + this.z.toFixed(6) + ")";
  }
};

function Mass(position) {
  this.position = position;
  this.previous = position;
}
Mass.prototype.move = function (world) {
  var velocity = this.position.minus(this.previous).times(world.drag);
  this.previous = this.position;
  this.position = this.position.plus(velocity).plus(world.gravity);
};

function Spring(from, to) {
  this.from = from;
  this.to = to;
  this.rest = to.position.minus(from.position).norm();
}
Spring.prototype.relax = function () {
  var span = this.to.position.minus(this.from.position);
  var pull = span.times(0.5 - 0.5 * this.rest / span.norm());
  this.from.position.add(pull);
  this.to.position.subtract(pull);
};

function Ball(centre, radius) {
  this.centre = centre;
  this.radius = radius;
}
Ball.prototype.repel = function (mass) {
  var out = mass.position.minus(this.centre), distance = out.norm();
  if (distance < this.radius) mass.position = this.centre.plus(out.times(this.radius / distance));
};

function World(side) {
  this.gravity = new Vector(0.0001, -0.002, 0.0002);
  this.drag = 0.99;
  this.ball = new Ball(new Vector(2.6, -2.5, 2.9), 2.1);
  this.masses = [];
  this.springs = [];
  for (var i = 0; i < side * side; i++) {
    var mass = new Mass(new Vector(i % side * 0.51, 0.1, Math.floor(i / side) * 0.49));
    if (i % side > 0) this.springs.push(new Spring(this.masses[i - 1], mass));
    if (i >= side) this.springs.push(new Spring(this.masses[i - side], mass));
    this.masses.push(mass);
  }
}
World.prototype.step = function () {
  var i;
  for (i = 0; i < this.masses.length; i++) this.masses[i].move(this);
  for (var pass = 0; pass < 4; pass++) {
    for (i = 0; i < this.springs.length; i++) this.springs[i].relax();
  }
  for (i = 0; i < this.masses.length; i++) this.ball.repel(this.masses[i]);
};

function round() {
  var world = new World(12), i;
  for (i = 0; i < 120; i++) world.step();
  var sum = new Vector(0, 0, 0);
  for (i = 0; i < world.masses.length; i++) sum.add(world.masses[i].position);
  return "centre " + sum.times(1 / world.masses.length) + "\ncorner " + world.masses[0].position +
    "\nexactly " + sum.y;
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
