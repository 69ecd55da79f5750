// A method is replaced again soon after each site has learnt it.
function run() {
  var methods = [function () { return 1; }, function () { return 2; }];
  var shared = { value: methods[0] }, heir = Object.create(shared), total = 0;
  for (var lap = 0; lap < 200000; lap++) {
    shared.value = methods[lap & 1];
    for (var use = 0; use < 34; use++) total += heir.value();
  }
  return total;
}

console.log(run());
