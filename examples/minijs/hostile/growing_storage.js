// Each object outgrows its storage three times, and each time a bounds check fails.
function run() {
  var total = 0;
  for (var i = 0; i < 1000000; i++) {
    var o = {};
    o.a = 0; o.b = 1; o.c = 2; o.d = 3; o.e = 4; o.f = 5; o.g = 6;
    o.h = 7; o.i = 8; o.j = 9; o.k = 10; o.l = 11; o.last = i % 7;
    total += o.last;
  }
  return total;
}

console.log(run());
