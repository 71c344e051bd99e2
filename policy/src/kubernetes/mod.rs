//! Kubernetes's own objects, discovery and errors, as the other modules read them.

pub mod catalog;
pub mod finalizers;
pub mod lineage;
pub mod live;
pub mod object;
pub mod pod_selector;
pub mod proxy;
pub mod refusal;
