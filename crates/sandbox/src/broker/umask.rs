//! The broker creates files with the caller's umask, so that the kernel applies it, or a default ACL, as it would have.
//! Reading it from /proc costs more than the rest of a call, so it is remembered until some thread calls `umask`.

use std::collections::HashMap;

use rustix::fs::Mode;
use rustix::io::Result;
use rustix::process::Pid;

use super::caller::Caller;

#[derive(Default)]
pub struct Umasks {
    own: Option<Mode>,
    /// Counts the calls to `umask`. What a caller remembers is good for one count.
    generation: u64,
    /// The calls that were let through and may not have been made yet, by thread.
    under_way: HashMap<Pid, Mode>,
}

impl Umasks {
    pub fn changing(&mut self, caller: &Caller, umask: Mode) {
        self.generation += 1;
        self.forget_done();
        self.under_way.insert(caller.thread, umask);
    }

    pub fn adopt(&mut self, caller: &Caller) -> Result<()> {
        let umask = match caller.known_umask.get() {
            Some((generation, umask)) if generation == self.generation => umask,
            _ => {
                self.under_way.remove(&caller.thread);
                self.forget_done();
                let umask = caller.umask()?;
                caller.known_umask.set(self.under_way.is_empty().then_some((self.generation, umask)));
                umask
            }
        };
        if self.own.replace(umask) != Some(umask) {
            rustix::process::umask(umask);
        }
        Ok(())
    }

    fn forget_done(&mut self) {
        self.under_way.retain(|&thread, wanted| {
            Caller::new(thread).and_then(|caller| caller.umask()).is_ok_and(|now| now != *wanted)
        });
    }
}
