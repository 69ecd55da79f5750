// Every bounds check fails.
function run() {
  var few = [1, 2, 3], missing = 0;
  for (var i = 0; i < 5000000; i++) {
    if (few[3 + (i & 7)] === undefined) missing++;
  }
  return missing;
}

console.log(run());
