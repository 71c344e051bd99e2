//! Slipway's test bed: a real control plane and a real Temporal server on loopback, and the means
//! to drive the `slipway` binary against them.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SLIPWAY_TEST_KRO=real` | Runs the real kro, 0.9.4, in place of the stand-in. Needs Go. |
//! | `SLIPWAY_TEST_KRO=0.9.3` | The same with the older kro, which the stand-in imitates. |
//! | `SLIPWAY_TEST_ETCD=3.6` | Runs etcd 3.6, so lists come from the watch cache. Needs Go. |
//! | `SLIPWAY_TEST_KUBERNETES=1.29` | Runs that control plane in place of 1.34. |
//! | `SLIPWAY_TEST_KUBECONFIG`, `SLIPWAY_TEST_TEMPORAL` | Attaches to this cluster and server. |
//! | `SLIPWAY_TEST_KEEP=1` | Scratch folders, with every log, stay afterwards. |
//! | `SLIPWAY_BIN` | The binary to test, in place of a fresh build. |
//! | `SLIPWAY_TEST_RELEASED_BIN` | Release 0.1.0's binary, in place of a build of its commit. |
//! | `SLIPWAY_TEST_FORMAT_2_BIN` | The same for commit 62f213a, which writes heads of format 2. |

pub mod api;
pub mod crowd;
pub mod harness;
pub mod process;
pub mod product;
pub mod proxy;
pub mod sandbox;
pub mod scratch;
pub mod stand_in;
pub mod tools;
pub mod wait;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The root of the checkout.
pub fn repository() -> PathBuf {
    let mut root = Path::new(env!("CARGO_MANIFEST_DIR")).to_owned();
    root.pop();
    root
}

/// Locks a mutex and ignores poisoning, so that one failed test does not fail those that share its
/// sandbox.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
