// A farm whose rules change with the seasons. Methods are replaced, shadowed and deleted, fields of
// prototypes become getters, and chains are relinked, all while the same sites stay hot.
var ROUNDS = 25;

function round() {
  function Plant(height) {
    this.height = height;
    this.water = 10;
    this.fruit = 0;
  }
  Plant.prototype.thirst = 1;
  Plant.prototype.growth = function () { return 1; };
  Plant.prototype.drink = function (field) {
    if (this.water < this.thirst) {
      this.water += field.rain;
      field.drawn++;
    }
    this.water -= this.thirst;
  };
  Plant.prototype.live = function (field) {
    this.drink(field);
    this.height += this.growth();
    if (this.height > this.ripe) {
      this.height -= this.ripe;
      this.fruit += this.bonus ? 2 : 1;
    }
  };

  function species(parent, ripe) {
    function Species(height) { parent.call(this, height); }
    Species.prototype = Object.create(parent.prototype);
    Species.prototype.ripe = ripe;
    return Species;
  }
  var Grain = species(Plant, 30), Rye = species(Grain, 20), Vine = species(Plant, 50);
  var greenhouse = Object.create(Plant.prototype);
  greenhouse.growth = function () { return 2 + (this.water & 1); };

  var seasons = [
    function () { Plant.prototype.growth = function () { return 2; }; },
    function () { Grain.prototype.growth = function () { return this.water > 4 ? 3 : 1; }; },
    function () { Plant.prototype.thirst = 3; },
    function () { Object.setPrototypeOf(Vine.prototype, greenhouse); },
    function () { Plant.prototype.bonus = true; },
    function () {
      Object.defineProperty(Rye.prototype, "thirst", {
        get: function () { return 1 + (this.height & 3); },
        configurable: true
      });
    },
    function () { delete Rye.prototype.thirst; delete Grain.prototype.growth; },
    function () { delete Plant.prototype.bonus; },
    function () { Object.setPrototypeOf(Vine.prototype, Plant.prototype); },
    function () { plants[0].growth = function () { return 7; }; }
  ];

  var plants = [], field = { rain: 12, drawn: 0 }, lines = [], i;
  for (i = 0; i < 150; i++) plants.push(new [Grain, Rye, Vine][i % 3](i % 17));
  for (var season = 0; season < seasons.length; season++) {
    seasons[season]();
    for (var day = 0; day < 200; day++) {
      for (i = 0; i < plants.length; i++) plants[i].live(field);
    }
    var fruit = 0;
    for (i = 0; i < plants.length; i++) fruit += plants[i].fruit;
    lines.push("season " + season + ": " + fruit + " fruit, watered " + field.drawn + " times");
  }
  return lines.join("\n");
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
