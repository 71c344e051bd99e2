//! Builds one document's value from the parser's events: anchors, merge keys and limits.

use super::limits::{Budget, DEPTH, Exceeded};
use super::scalar::{Scalar, standard_name};
use super::syntax::{self, YamlEvents};
use super::{LineFault, ListItem, Parsed};
use granit_parser::{Event, ScalarKind};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Reads the text between two separators. An empty document is null.
pub(super) fn parse(
    text: &str,
    first_line: usize,
    budget: &mut Budget,
) -> Result<Parsed, LineFault> {
    syntax::with_events(text, first_line, budget, |events, budget| {
        *budget.object_nodes() = 0;
        YamlBuilder { events, budget, anchors: BTreeMap::new(), items: Vec::new() }.document()
    })
}

/// A node's value. A scalar stays unconverted until its position is known, since `1.0` differs as a
/// key and as a value.
#[derive(Clone)]
enum Content {
    Scalar(Scalar),
    Collection(Value),
}

#[derive(Clone)]
struct YamlNode {
    content: Content,
    size: Size,
}

/// The cost of copying a node.
#[derive(Clone, Copy)]
struct Size {
    nodes: usize,
    bytes: usize,
    levels: usize,
}

impl Size {
    const EMPTY_COLLECTION: Self = Self { nodes: 1, bytes: 0, levels: 1 };

    fn include(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.levels = self.levels.max(child.levels + 1);
    }
}

/// A node's position in the document.
#[derive(Clone, Copy)]
struct NodePosition {
    /// How many collections enclose the node.
    depth: usize,
    is_key: bool,
    is_list_items: bool,
}

impl NodePosition {
    const ROOT: Self = Self { depth: 0, is_key: false, is_list_items: false };

    fn child(self) -> Self {
        Self { depth: self.depth + 1, ..Self::ROOT }
    }
}

struct YamlBuilder<'a, 'text> {
    events: &'a mut YamlEvents<'text>,
    budget: &'a mut Budget,
    anchors: BTreeMap<usize, YamlNode>,
    items: Vec<ListItem>,
}

impl<'text> YamlBuilder<'_, 'text> {
    fn document(mut self) -> Result<Parsed, LineFault> {
        let mut root = None;
        loop {
            match self.events.next()? {
                (Event::StreamEnd { .. }, line) => {
                    let (value, line) = root.unwrap_or((Value::Null, line));
                    return Ok(Parsed { value, line, items: self.items });
                }
                (
                    Event::StreamStart { .. }
                    | Event::DocumentStart { .. }
                    | Event::DocumentEnd { .. },
                    _,
                ) => {}
                (_, line) if root.is_some() => {
                    return Err(LineFault::new(line, syntax::MISSING_SEPARATOR));
                }
                (event, line) => {
                    root = Some((self.value(event, line, NodePosition::ROOT)?.0, line))
                }
            }
        }
    }

    fn value(
        &mut self,
        event: Event<'text>,
        line: usize,
        place: NodePosition,
    ) -> Result<(Value, Size), LineFault> {
        let YamlNode { content, size } = self.node(event, line, place)?;
        match content {
            Content::Scalar(scalar) => {
                Ok((scalar.into_value().map_err(|cause| LineFault::new(line, cause))?, size))
            }
            Content::Collection(value) => Ok((value, size)),
        }
    }

    fn key(
        &mut self,
        event: Event<'text>,
        line: usize,
        place: NodePosition,
    ) -> Result<String, LineFault> {
        match self.node(event, line, NodePosition { is_key: true, ..place })?.content {
            Content::Scalar(scalar) => scalar.into_key(),
            Content::Collection(_) => {
                Err("a key is a mapping or a sequence; is this an unrendered {{ template }}?")
            }
        }
        .map_err(|cause| LineFault::new(line, cause))
    }

    fn node(
        &mut self,
        event: Event<'text>,
        line: usize,
        place: NodePosition,
    ) -> Result<YamlNode, LineFault> {
        let past_limit = |limit: Exceeded| LineFault::new(line, limit);
        if !place.is_key {
            self.budget.charge_node().map_err(past_limit)?;
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line, place),
            Event::Scalar { value, style, tag, .. } => {
                let scalar =
                    Scalar::resolve(&value, style.kind() == ScalarKind::Plain, tag.as_deref());
                let content = Content::Scalar(scalar.map_err(|cause| LineFault::new(line, cause))?);
                YamlNode { content, size: Size { nodes: 1, bytes: value.len(), levels: 0 } }
            }
            _ if place.depth >= DEPTH => return Err(past_limit(Exceeded::Depth)),
            // An alias of the items would need them in place.
            Event::SequenceStart { .. } if place.is_list_items && anchor.is_none() => {
                self.set_items_aside(place)?
            }
            Event::SequenceStart { .. } => self.sequence(place)?,
            Event::MappingStart { .. } => self.mapping(place)?,
            _ => return Err(LineFault::new(line, "invalid YAML: expected a value")),
        };
        if let Some(anchor) = anchor {
            self.budget.charge_copy(node.size.nodes, node.size.bytes).map_err(past_limit)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(
        &mut self,
        anchor: usize,
        line: usize,
        place: NodePosition,
    ) -> Result<YamlNode, LineFault> {
        let node = self
            .anchors
            .get(&anchor)
            .ok_or_else(|| LineFault::new(line, "an alias lies inside its own anchor"))?;
        if place.depth + node.size.levels > DEPTH {
            return Err(LineFault::new(line, Exceeded::Depth));
        }
        self.budget
            .charge_copy(node.size.nodes, node.size.bytes)
            .map_err(|limit| LineFault::new(line, limit))?;
        Ok(node.clone())
    }

    fn sequence(&mut self, place: NodePosition) -> Result<YamlNode, LineFault> {
        let mut items = Vec::new();
        let mut size = Size::EMPTY_COLLECTION;
        loop {
            let (event, line) = self.events.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                items.shrink_to_fit();
                return Ok(YamlNode { content: Content::Collection(items.into()), size });
            }
            let (item, item_size) = self.value(event, line, place.child())?;
            size.include(item_size);
            items.push(item);
        }
    }

    fn set_items_aside(&mut self, place: NodePosition) -> Result<YamlNode, LineFault> {
        loop {
            let (event, line) = self.events.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                let content = Content::Collection(Value::Array(Vec::new()));
                return Ok(YamlNode { content, size: Size::EMPTY_COLLECTION });
            }
            let of_list = std::mem::take(self.budget.object_nodes());
            let (item, _) = self.value(event, line, place.child())?;
            let nodes = std::mem::replace(self.budget.object_nodes(), of_list);
            self.items.push(ListItem::new(&item, nodes, line));
        }
    }

    /// Reads a mapping. Whatever comes last wins, be it a repeated key or a merge.
    fn mapping(&mut self, place: NodePosition) -> Result<YamlNode, LineFault> {
        let mut entries = Map::new();
        let mut size = Size::EMPTY_COLLECTION;
        loop {
            let (event, key_line) = self.events.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(YamlNode { content: Content::Collection(entries.into()), size });
            }
            let is_merge = is_merge_key(&event);
            let key = self.key(event, key_line, place.child())?;
            let is_list_items = place.depth == 0 && key == "items";
            if is_list_items {
                self.items.clear();
            }
            let (event, line) = self.events.next()?;
            let (value, value_size) =
                self.value(event, line, NodePosition { is_list_items, ..place.child() })?;
            size.include(Size { bytes: value_size.bytes + key.len(), ..value_size });
            if is_merge {
                merge(&mut entries, value).map_err(|cause| LineFault::new(key_line, cause))?;
            } else {
                entries.insert(key, value);
            }
        }
    }
}

fn is_merge_key(event: &Event<'_>) -> bool {
    let Some(("<<", style)) = event.scalar() else { return false };
    event.tag().map_or(style.kind() == ScalarKind::Plain, |tag| {
        standard_name(tag).as_deref() == Some("merge")
    })
}

fn merge(entries: &mut Map<String, Value>, sources: Value) -> Result<(), &'static str> {
    let sources = match sources {
        Value::Array(several) => several,
        one => vec![one],
    };
    // Within one merge, the earlier source wins.
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err("'<<' takes a mapping or a sequence of mappings");
        };
        entries.extend(source);
    }
    Ok(())
}
