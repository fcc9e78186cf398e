//! The bytes that request bodies may hold, all together, in memory or in a spool.
//!
//! When it is used up, a caller that holds little is still let in, or one caller's slow bodies would shut everyone else
//! out. Half as much again is the hard bound.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::domain::{
    Code, Refusal,
    access::Principal,
    ids::{ScopeId, TenantId},
};

/// A tenant's application, or one of its browsers.
type Holder = (TenantId, Option<ScopeId>);

pub struct Budget {
    bytes: u64,
    /// What sets it.
    setting: &'static str,
    held: Mutex<HashMap<Holder, u64>>,
}

/// One body's share. Dropping it gives that back.
pub struct Charge {
    budget: Arc<Budget>,
    holder: Holder,
    bytes: u64,
}

impl Budget {
    pub fn new(bytes: u64, setting: &'static str) -> Arc<Self> {
        Arc::new(Self { bytes, setting, held: Mutex::default() })
    }

    pub fn charge(self: &Arc<Self>, caller: &Principal) -> Charge {
        Charge { budget: self.clone(), holder: (caller.tenant.clone(), caller.bound_scope()), bytes: 0 }
    }
}

impl Charge {
    /// Raises the share to `total`, if it is less. Returns what all bodies hold now.
    pub fn raise_to(&mut self, total: u64) -> Result<u64, Refusal> {
        let (limit, mut held) = (self.budget.bytes, self.budget.held.lock());
        let bytes = total.saturating_sub(self.bytes);
        let (own, all) = (held.get(&self.holder).unwrap_or(&0) + bytes, held.values().sum::<u64>() + bytes);
        if bytes > 0 && all > limit && (own > limit / 5 || all > limit + limit / 2) {
            return Err(Code::Overloaded
                .refuse(format!("Too many large bodies are arriving at once ({}).", self.budget.setting)));
        }
        held.insert(self.holder.clone(), own);
        self.bytes += bytes;
        Ok(all)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let mut held = self.budget.held.lock();
            held.entry(self.holder.clone()).and_modify(|own| *own -= self.bytes);
            held.retain(|_, own| *own > 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_that_holds_the_whole_budget_shuts_out_only_itself() {
        let budget = Budget::new(100, "");
        let charge = |tenant: &str, bytes| {
            let mut charge = budget.charge(&Principal { tenant: tenant.into(), ..Principal::administrator() });
            charge.raise_to(bytes).map(|_| charge)
        };
        let flood = charge("flood", 100).unwrap();
        assert!(charge("flood", 1).is_err() && charge("a", 21).is_err());
        let _others = [charge("a", 20).unwrap(), charge("b", 20).unwrap()];
        assert!(charge("c", 20).is_err(), "the hard bound holds");
        drop(flood);
        assert!(charge("c", 60).is_ok());
    }
}
