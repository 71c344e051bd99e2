//! Bounds on input, well above real use. All but [`DEPTH`] and [`OBJECT_NODES`] are totals over the
//! files of one reader.

/// The most bytes of input, before decoding.
pub const RAW_BYTES: usize = 128 * MIB;
/// The most objects, counting each item of a list and each document that cannot be read.
pub const OBJECTS: usize = 100_000;
/// The most levels of mappings and sequences. serde_json reads back only 128, and a bundle adds its
/// own.
pub const DEPTH: usize = 120;
/// The most scalars, mappings and sequences, not counting keys. 100 MB of dense manifests hold
/// about 6 million.
pub const NODES: usize = 8_000_000;
/// The most nodes in one object. So many take at least 1.5 MB as JSON, which is all that etcd
/// stores of one. Only one object at a time is held parsed, so this bounds the reader's memory.
pub const OBJECT_NODES: usize = 750_000;
/// The most nodes copied for YAML's anchors and aliases.
pub const ALIAS_NODES: usize = 2_000_000;
/// The most bytes of text copied for YAML's anchors and aliases.
pub const ALIAS_BYTES: usize = 64 * MIB;

const MIB: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Exceeded {
    #[error("the input is larger than the limit of {} MiB", RAW_BYTES / MIB)]
    RawBytes,
    #[error("the input has more than the limit of {OBJECTS} objects")]
    Objects,
    #[error("the document is nested deeper than the limit of {DEPTH} levels")]
    Depth,
    #[error("the input has more than the limit of {NODES} values")]
    Nodes,
    #[error("an object has more than the limit of {OBJECT_NODES} values")]
    ObjectNodes,
    #[error("anchors and aliases expand to more than the limit of {ALIAS_NODES} values")]
    AliasNodes,
    #[error(
        "anchors and aliases expand to more than the limit of {OBJECT_NODES} values in one object"
    )]
    ObjectAliasNodes,
    #[error("anchors and aliases expand to more than the limit of {} MiB", ALIAS_BYTES / MIB)]
    AliasBytes,
}

/// The amount used of each limit. It is charged before the memory is taken.
#[derive(Clone, Debug, Default)]
pub(super) struct Budget {
    raw_bytes: usize,
    objects: usize,
    nodes: usize,
    /// The nodes of the object being read.
    object_nodes: usize,
    alias_nodes: usize,
    alias_bytes: usize,
}

impl Budget {
    pub fn charge_input(&mut self, bytes: usize) -> Result<(), Exceeded> {
        self.raw_bytes += bytes;
        self.check()
    }

    pub fn charge_object(&mut self) -> Result<(), Exceeded> {
        self.objects += 1;
        self.check()
    }

    pub fn charge_node(&mut self) -> Result<(), Exceeded> {
        self.charge_nodes(1, Exceeded::ObjectNodes)
    }

    pub fn charge_copy(&mut self, nodes: usize, bytes: usize) -> Result<(), Exceeded> {
        self.alias_nodes += nodes;
        self.alias_bytes += bytes;
        self.charge_nodes(nodes, Exceeded::ObjectAliasNodes)
    }

    fn charge_nodes(&mut self, nodes: usize, too_large: Exceeded) -> Result<(), Exceeded> {
        self.nodes += nodes;
        self.object_nodes += nodes;
        self.check()?;
        if self.object_nodes > OBJECT_NODES { Err(too_large) } else { Ok(()) }
    }

    /// The nodes of the object being read. Setting it begins an object, or returns to an outer one.
    pub fn object_nodes(&mut self) -> &mut usize {
        &mut self.object_nodes
    }

    /// Whether a total limit is exceeded. From then on, nothing more is read.
    pub fn is_spent(&self) -> bool {
        self.check().is_err()
    }

    fn check(&self) -> Result<(), Exceeded> {
        match self {
            _ if self.raw_bytes > RAW_BYTES => Err(Exceeded::RawBytes),
            _ if self.objects > OBJECTS => Err(Exceeded::Objects),
            _ if self.alias_nodes > ALIAS_NODES => Err(Exceeded::AliasNodes),
            _ if self.alias_bytes > ALIAS_BYTES => Err(Exceeded::AliasBytes),
            _ if self.nodes > NODES => Err(Exceeded::Nodes),
            _ => Ok(()),
        }
    }
}
