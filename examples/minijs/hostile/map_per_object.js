// Each object has a prototype of its own, and so a map that no site ever sees again.
function weigh(item) {
  return item.base() + item.extra;
}

function run() {
  var root = { base: function () { return 2; } }, total = 0;
  for (var i = 0; i < 400000; i++) {
    var item = Object.create(Object.create(root));
    item.extra = i % 7;
    total += weigh(item);
  }
  return total;
}

console.log(run());
