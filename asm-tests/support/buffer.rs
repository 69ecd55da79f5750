//! Output that stays in memory.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard};

/// A list that a sink fills, and a test reads. Its clones are the same list.
pub struct Buffer<T>(Arc<Mutex<Vec<T>>>);

impl<T> Buffer<T> {
    pub fn lock(&self) -> MutexGuard<'_, Vec<T>> {
        self.0.lock().unwrap()
    }

    pub fn get(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.lock().clone()
    }

    pub fn push(&self, item: T) {
        self.lock().push(item);
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl Buffer<u8> {
    pub fn text(&self) -> String {
        String::from_utf8(self.get()).unwrap()
    }
}

impl Write for Buffer<u8> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
