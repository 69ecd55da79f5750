// One site sees 20,000 maps in turn, each of them a few times in all.
function run() {
  var items = [], total = 0;
  for (var i = 0; i < 20000; i++) {
    var item = Object.create({});
    item.size = i % 7;
    items.push(item);
  }
  for (var lap = 0; lap < 200; lap++) {
    for (var at = 0; at < 20000; at++) total += items[at].size;
  }
  return total;
}

console.log(run());
