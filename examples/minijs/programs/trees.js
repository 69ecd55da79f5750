// An AVL tree under insertions and removals, and an immutable search tree that copies its path on
// each insertion. Deep recursion, pointer chasing and much garbage.
var ROUNDS = 30;

function Node(key, value) {
  this.key = key;
  this.value = value;
  this.left = null;
  this.right = null;
  this.height = 1;
}
Node.prototype.lean = function () {
  return (this.right ? this.right.height : 0) - (this.left ? this.left.height : 0);
};
Node.prototype.measure = function () {
  var left = this.left ? this.left.height : 0, right = this.right ? this.right.height : 0;
  this.height = 1 + (left > right ? left : right);
  return this;
};
Node.prototype.rotateLeft = function () {
  var top = this.right;
  this.right = top.left;
  top.left = this.measure();
  return top.measure();
};
Node.prototype.rotateRight = function () {
  var top = this.left;
  this.left = top.right;
  top.right = this.measure();
  return top.measure();
};
Node.prototype.balance = function () {
  var lean = this.lean();
  if (lean > 1) {
    if (this.right.lean() < 0) this.right = this.right.rotateRight();
    return this.rotateLeft();
  }
  if (lean < -1) {
    if (this.left.lean() > 0) this.left = this.left.rotateLeft();
    return this.rotateRight();
  }
  return this.measure();
};
Node.prototype.each = function (visit) {
  if (this.left) this.left.each(visit);
  visit(this);
  if (this.right) this.right.each(visit);
};

function Tree() {
  this.root = null;
  this.size = 0;
}
Tree.prototype.insertAt = function (node, key, value) {
  if (node === null) {
    this.size++;
    return new Node(key, value);
  }
  if (key < node.key) node.left = this.insertAt(node.left, key, value);
  else if (key > node.key) node.right = this.insertAt(node.right, key, value);
  else node.value = value;
  return node.balance();
};
Tree.prototype.removeAt = function (node, key) {
  if (node === null) return null;
  if (key < node.key) node.left = this.removeAt(node.left, key);
  else if (key > node.key) node.right = this.removeAt(node.right, key);
  else if (node.left === null || node.right === null) {
    this.size--;
    return node.left || node.right;
  } else {
    var heir = node.right;
    while (heir.left) heir = heir.left;
    node.key = heir.key;
    node.value = heir.value;
    node.right = this.removeAt(node.right, heir.key);
  }
  return node.balance();
};
Tree.prototype.insert = function (key, value) { this.root = this.insertAt(this.root, key, value); };
Tree.prototype.remove = function (key) { this.root = this.removeAt(this.root, key); };

function inserted(tree, key) {
  if (tree === null) return { key: key, size: 1, left: null, right: null };
  var left = tree.left, right = tree.right;
  if (key < tree.key) left = inserted(left, key); else right = inserted(right, key);
  return { key: tree.key, size: tree.size + 1, left: left, right: right };
}

function select(tree, rank) {
  for (;;) {
    var smaller = tree.left ? tree.left.size : 0;
    if (rank === smaller) return tree.key;
    if (rank < smaller) {
      tree = tree.left;
    } else {
      rank -= smaller + 1;
      tree = tree.right;
    }
  }
}

function round() {
  var seed = 7;
  function random() { return seed = (seed * 75 + 74) % 65537; }

  var tree = new Tree(), i;
  for (i = 0; i < 12000; i++) {
    tree.insert(random() & 4095, { born: i });
    tree.remove(random() & 4095);
  }
  var ages = 0, last = -1;
  tree.root.each(function (node) {
    if (node.key <= last) throw new Error("keys out of order at " + node.key);
    last = node.key;
    ages += node.value.born;
  });

  var versions = [], version = null;
  for (i = 1; i <= 3000; i++) {
    version = inserted(version, random());
    if (i % 500 === 0) versions.push(version);
  }
  var medians = [];
  for (i = 0; i < versions.length; i++) medians.push(select(versions[i], versions[i].size >> 1));
  return tree.size + " keys, height " + tree.root.height + ", ages " + ages + "\nmedians " + medians;
}

var result = round();
for (var done = 1; done < ROUNDS; done++) {
  if (round() !== result) throw new Error("round " + done + " gave another result");
}
console.log(result);
