// Each map is used about as often as it takes to be learnt, and then dies.
function run() {
  var total = 0;
  for (var i = 0; i < 30000; i++) {
    var item = Object.create({ base: 1 });
    item.extra = i % 7;
    for (var use = 0; use < 100; use++) total += item.base + item.extra;
  }
  return total;
}

console.log(run());
