// A store to `length` cannot be cached.
function run() {
  var stack = [], total = 0;
  for (var i = 0; i < 10000000; i++) {
    stack[0] = i;
    stack[1] = total;
    total += stack.length;
    stack.length = 0;
  }
  return total;
}

console.log(run());
