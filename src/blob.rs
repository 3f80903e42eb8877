//! Bytes known by their content, so that they travel and are stored once.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A BLAKE3 hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContentId(pub [u8; 32]);

impl ContentId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }

    /// The identity of a value within one build of klab. Not for stored formats.
    pub fn of_value(value: &impl Serialize) -> Self {
        Self::of(&postcard::to_allocvec(value).expect("plain data always serialises"))
    }
}

impl fmt::Display for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

impl fmt::Debug for ContentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.12}", self.to_string())
    }
}

/// Cheap to clone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Blob {
    id: ContentId,
    bytes: Arc<serde_bytes::ByteBuf>,
}

impl Blob {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = bytes.into();
        Self { id: ContentId::of(&bytes), bytes: Arc::new(bytes.into()) }
    }

    pub fn id(&self) -> ContentId {
        self.id
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({:?}, {} bytes)", self.id, self.bytes.len())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Blobs(HashMap<ContentId, Blob>);

impl Blobs {
    pub fn insert(&mut self, blob: Blob) -> ContentId {
        let id = blob.id();
        self.0.insert(id, blob);
        id
    }

    pub fn get(&self, id: ContentId) -> Option<&Blob> {
        self.0.get(&id)
    }

    pub fn retain(&mut self, keep: impl Fn(ContentId) -> bool) {
        self.0.retain(|id, _| keep(*id));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Blob> {
        self.0.values()
    }
}
