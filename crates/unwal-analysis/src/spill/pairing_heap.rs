//! The largest transaction as 17 and later find it: at the root of a pairing heap.
//!
//! Which of several equals is the root follows from the heap's shape, so the shape is the server's.

const NONE: usize = usize::MAX;

#[derive(Debug, Clone, Copy)]
struct Node {
    /// Zero for one that is not in the heap.
    size: u64,
    child: usize,
    next: usize,
    /// The sibling before it, or else its parent.
    before: usize,
}

const ABSENT: Node = Node { size: 0, child: NONE, next: NONE, before: NONE };

#[derive(Debug, Clone, Default)]
pub(super) struct PairingHeap {
    nodes: Vec<Node>,
    root: Option<usize>,
    pairs: Vec<usize>,
}

impl PairingHeap {
    pub(super) fn largest(&self) -> Option<usize> {
        self.root
    }

    /// Takes the node out, and puts it back unless it is now empty.
    #[inline]
    pub(super) fn resize(&mut self, id: usize, size: u64) {
        if id >= self.nodes.len() {
            self.nodes.resize(id + 1, ABSENT);
        }
        if self.nodes[id].size > 0 {
            self.remove(id);
        }
        self.nodes[id] = Node { size, ..ABSENT };
        if size > 0 {
            self.root = Some(self.root.map_or(id, |root| self.meld(root, id)));
        }
    }

    fn remove(&mut self, id: usize) {
        let Node { child, next, before, .. } = self.nodes[id];
        let heir = self.meld_siblings(child);
        if self.root == Some(id) {
            self.root = heir;
            return;
        }
        if let Some(heir) = heir {
            (self.nodes[heir].before, self.nodes[heir].next) = (before, next);
        }
        let Node { child, next: sibling, .. } = &mut self.nodes[before];
        *(if *child == id { child } else { sibling }) = heir.unwrap_or(next);
        if next != NONE {
            self.nodes[next].before = heir.unwrap_or(before);
        }
    }

    /// In pairs from the left, then the pairs from the right.
    fn meld_siblings(&mut self, mut first: usize) -> Option<usize> {
        while first != NONE {
            let second = self.nodes[first].next;
            let (pair, rest) = match second {
                NONE => (first, NONE),
                _ => {
                    let rest = self.nodes[second].next;
                    (self.meld(first, second), rest)
                }
            };
            self.pairs.push(pair);
            first = rest;
        }
        let mut root = self.pairs.pop()?;
        while let Some(pair) = self.pairs.pop() {
            root = self.meld(root, pair);
        }
        Some(root)
    }

    /// Of two equals, `left` stays on top.
    fn meld(&mut self, left: usize, right: usize) -> usize {
        let (upper, lower) =
            if self.nodes[left].size < self.nodes[right].size { (right, left) } else { (left, right) };
        let sibling = std::mem::replace(&mut self.nodes[upper].child, lower);
        if sibling != NONE {
            self.nodes[sibling].before = lower;
        }
        (self.nodes[lower].before, self.nodes[lower].next) = (upper, sibling);
        upper
    }
}
