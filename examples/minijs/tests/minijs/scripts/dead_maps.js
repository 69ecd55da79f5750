// Maps die while a site still holds them, and maps with other layouts take their places.
function read(o) { return o.b; }
function probe(i) {
  var o = Object.create({});
  if (i % 3 > 0) o.a = -1;
  if (i % 3 > 1) o.c = -2;
  o.b = i;
  return read(o) + read(o) + read(o);
}
var seen = [];
for (var i = 0; i < 60; i++) seen.push(probe(i));
console.log(seen.join());
