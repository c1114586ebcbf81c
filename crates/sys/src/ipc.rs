//! System V shared memory, semaphores and message queues.

use rustix::io::Result;

use crate::check;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Memory,
    Semaphores,
    Queue,
}

/// Makes an object that no key leads to, and returns its id. A queue has no `size`.
pub fn create(kind: Kind, size: u64, flags: i32) -> Result<i32> {
    // SAFETY: none of these calls takes a pointer.
    check(unsafe {
        match kind {
            Kind::Memory => libc::shmget(libc::IPC_PRIVATE, size as usize, flags),
            Kind::Semaphores => libc::semget(libc::IPC_PRIVATE, size as i32, flags),
            Kind::Queue => libc::msgget(libc::IPC_PRIVATE, flags),
        }
    })
}

pub fn remove(kind: Kind, id: i32) -> Result<()> {
    // SAFETY: `IPC_RMID` uses no buffer.
    let returned = unsafe {
        match kind {
            Kind::Memory => libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()),
            Kind::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
            Kind::Queue => libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()),
        }
    };
    check(returned).map(drop)
}
