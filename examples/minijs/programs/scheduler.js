// A print shop as a discrete-event simulation: jobs flow between stations of several kinds, and a
// scheduler runs whichever station is due next. Mostly fields, linked lists and method calls.
var ROUNDS = 60;

var IDLE = 0, BUSY = 1, RESTING = 2;

function Random(seed) { this.state = seed; }
Random.prototype.below = function (limit) {
  this.state = (this.state * 75 + 74) % 65537;
  return this.state % limit;
};

function Job(pages, born) {
  this.pages = pages;
  this.born = born;
  this.visits = 0;
  this.next = null;
}

function Queue() {
  this.head = null;
  this.tail = null;
  this.size = 0;
  this.longest = 0;
}
Queue.prototype.add = function (job) {
  job.next = null;
  if (this.tail === null) this.head = job; else this.tail.next = job;
  this.tail = job;
  if (++this.size > this.longest) this.longest = this.size;
};
Queue.prototype.take = function () {
  var job = this.head;
  this.head = job.next;
  if (this.head === null) this.tail = null;
  this.size--;
  return job;
};

// What a station does with a job is up to its role.
function Station(shop, name, role) {
  this.shop = shop;
  this.name = name;
  this.role = role;
  this.inbox = new Queue();
  this.state = IDLE;
  this.job = null;
  this.due = 0;
  this.later = null;
  this.handled = 0;
}
Station.prototype.receive = function (job) {
  this.inbox.add(job);
  if (this.state === IDLE) this.start();
};
Station.prototype.start = function () {
  this.job = this.inbox.take();
  this.job.visits++;
  this.state = BUSY;
  this.shop.schedule(this, this.role.duration(this.job));
};
Station.prototype.wake = function () {
  switch (this.state) {
    case BUSY:
      this.handled++;
      this.role.finish(this.job, this.shop);
      if ((this.handled & 63) === 0) {
        this.state = RESTING;
        this.shop.schedule(this, 9);
        break;
      }
      // falls through
    case RESTING:
      if (this.inbox.size > 0) this.start(); else this.state = IDLE;
      break;
    default:
      throw new Error(this.name + " woke while idle");
  }
};

function Desk(presses) { this.presses = presses; }
Desk.prototype.duration = function (job) { return 2; };
Desk.prototype.finish = function (job, shop) {
  var best = this.presses[0];
  for (var i = 1; i < this.presses.length; i++) {
    if (this.presses[i].inbox.size < best.inbox.size) best = this.presses[i];
  }
  best.receive(job);
};

function Press(speed, checker) { this.speed = speed; this.checker = checker; }
Press.prototype.duration = function (job) { return 1 + (job.pages >> this.speed); };
Press.prototype.finish = function (job, shop) { this.checker.receive(job); };

function Checker() { this.rejected = 0; }
Checker.prototype.duration = function (job) { return 1 + (job.pages & 1); };
Checker.prototype.finish = function (job, shop) {
  if (shop.random.below(10) === 0) {
    this.rejected++;
    shop.desk.receive(job);
  } else {
    shop.deliver(job);
  }
};

function Shop() {
  this.clock = 0;
  this.agenda = null;
  this.random = new Random(11);
  this.delivered = 0;
  this.waited = 0;
  this.checker = new Station(this, "checker", new Checker());
  this.presses = [];
  for (var i = 0; i < 4; i++) {
    this.presses.push(new Station(this, "press " + i, new Press(1 + (i & 1), this.checker)));
  }
  this.desk = new Station(this, "desk", new Desk(this.presses));
}
Shop.prototype.schedule = function (station, delay) {
  station.due = this.clock + delay;
  var before = null, after = this.agenda;
  while (after !== null && after.due <= station.due) {
    before = after;
    after = after.later;
  }
  station.later = after;
  if (before === null) this.agenda = station; else before.later = station;
};
Shop.prototype.order = function () {
  this.desk.receive(new Job(1 + this.random.below(40), this.clock));
};
Shop.prototype.deliver = function (job) {
  this.delivered++;
  this.waited += this.clock - job.born;
  this.order();
};
Shop.prototype.run = function (jobs) {
  while (this.delivered < jobs) {
    var station = this.agenda;
    this.agenda = station.later;
    this.clock = station.due;
    station.wake();
  }
};

function round() {
  var shop = new Shop();
  for (var i = 0; i < 12; i++) shop.order();
  shop.run(20000);
  var lines = ["closed at " + shop.clock + ", mean wait " + shop.waited / shop.delivered];
  for (i = 0; i < shop.presses.length; i++) {
    var press = shop.presses[i];
    lines.push(press.name + ": " + press.handled + " jobs, longest queue " + press.inbox.longest);
  }
  lines.push("rejected " + shop.checker.role.rejected);
  return lines.join("\n");
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
