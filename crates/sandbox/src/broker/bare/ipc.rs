//! System V objects. The run has keys of its own, and may use only the objects that it made.

use std::collections::HashMap;

use rustix::io::{Errno, Result};
use toprope_sys::ipc::{self, Kind};

use crate::broker::{Broker, Reply};

#[derive(Debug)]
pub enum Ipc {
    Get { key: i32, size: u64, flags: i32 },
    Use { id: i32 },
    Control { id: i32, command: i32 },
}

/// The key of each, by its id.
#[derive(Default)]
pub struct Objects(HashMap<(Kind, i32), i32>);

impl Objects {
    fn get(&mut self, kind: Kind, key: i32, size: u64, flags: i32) -> Result<i32> {
        let known = self.0.iter().find(|&(&(of, _), &its)| of == kind && its == key && key != libc::IPC_PRIVATE);
        match known {
            Some(_) if flags & libc::IPC_CREAT != 0 && flags & libc::IPC_EXCL != 0 => Err(Errno::EXIST),
            Some((&(_, id), _)) => Ok(id),
            None if key != libc::IPC_PRIVATE && flags & libc::IPC_CREAT == 0 => Err(Errno::NOENT),
            // Other users can see it, so they get no permission.
            None => ipc::create(kind, size, flags & !0o077).inspect(|&id| _ = self.0.insert((kind, id), key)),
        }
    }

    pub fn remove_all(&mut self) {
        self.0.drain().for_each(|((kind, id), _)| _ = ipc::remove(kind, id));
    }
}

impl Broker<'_, '_> {
    pub(in crate::broker) fn ipc(&mut self, kind: Kind, call: &Ipc) -> Result<Reply> {
        let objects = &mut self.unmounted.as_mut().ok_or(Errno::NOSYS)?.segments;
        match *call {
            Ipc::Get { key, size, flags } => objects.get(kind, key, size, flags).map(|id| Reply::Value(id.into())),
            Ipc::Use { id } | Ipc::Control { id, .. } if !objects.0.contains_key(&(kind, id)) => Err(Errno::INVAL),
            Ipc::Control { id, command: libc::IPC_RMID } => {
                // Memory that is still attached keeps its id, and loses its key.
                objects.0.insert((kind, id), libc::IPC_PRIVATE);
                Ok(Reply::Continue)
            }
            _ => Ok(Reply::Continue),
        }
    }
}
