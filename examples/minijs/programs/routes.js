// Shortest routes over a grid of towns, by Dijkstra's algorithm with a binary heap. Arrays of
// objects, and indexed loads and stores.
var ROUNDS = 30;

function Town(name) {
  this.name = name;
  this.roads = [];
  this.distance = 0;
  this.via = null;
  this.place = -1;
}

function Heap() {
  this.items = [];
}
Heap.prototype.put = function (town, place) {
  this.items[place] = town;
  town.place = place;
};
Heap.prototype.raise = function (town) {
  var place = town.place < 0 ? this.items.push(town) - 1 : town.place;
  while (place > 0 && this.items[place - 1 >> 1].distance > town.distance) {
    this.put(this.items[place - 1 >> 1], place);
    place = place - 1 >> 1;
  }
  this.put(town, place);
};
Heap.prototype.take = function () {
  var items = this.items, first = items[0], last = items.pop(), place = 0, child;
  while ((child = 2 * place + 1) < items.length) {
    if (child + 1 < items.length && items[child + 1].distance < items[child].distance) child++;
    if (items[child].distance >= last.distance) break;
    this.put(items[child], place);
    place = child;
  }
  if (items.length > 0) this.put(last, place);
  first.place = -1;
  return first;
};

function Country(side) {
  var seed = 3, towns = this.towns = new Array(side * side);
  function connect(a, b) {
    seed = (seed * 75 + 74) % 65537;
    a.roads.push({ to: b, miles: 1 + seed % 30 });
    b.roads.push({ to: a, miles: 1 + seed % 30 });
  }
  for (var i = 0; i < towns.length; i++) {
    towns[i] = new Town("town " + i);
    if (i % side > 0) connect(towns[i], towns[i - 1]);
    if (i >= side) connect(towns[i], towns[i - side]);
  }
}
Country.prototype.survey = function (start) {
  var heap = new Heap(), town, i;
  for (i = 0; i < this.towns.length; i++) this.towns[i].distance = 1000000;
  start.distance = 0;
  start.via = null;
  heap.raise(start);
  do {
    town = heap.take();
    for (i = 0; i < town.roads.length; i++) {
      var road = town.roads[i];
      if (town.distance + road.miles >= road.to.distance) continue;
      road.to.distance = town.distance + road.miles;
      road.to.via = town;
      heap.raise(road.to);
    }
  } while (heap.items.length > 0);
  return town;
};

var country = new Country(40);

function round() {
  var lines = [];
  for (var i = 0; i < country.towns.length; i += 50) {
    var start = country.towns[i], end = country.survey(start), stops = 0;
    for (var town = end; town.via; town = town.via) stops++;
    if (i % 250 === 0) {
      lines.push(start.name + " to " + end.name + ": " + end.distance + " miles, " + stops + " stops");
    }
  }
  return lines.join("\n");
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
