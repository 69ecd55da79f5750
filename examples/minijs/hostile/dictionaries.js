// No access can be cached, and the program does almost nothing else.
function run() {
  var points = [], total = 0;
  for (var i = 0; i < 100; i++) {
    var point = { gone: 0, x: i, y: 1 };
    delete point.gone;
    points.push(point);
  }
  for (var lap = 0; lap < 60000; lap++) {
    for (var at = 0; at < 100; at++) {
      var p = points[at];
      p.y = lap % 3;
      total += p.x % 2 + p.y;
    }
  }
  return total;
}

console.log(run());
