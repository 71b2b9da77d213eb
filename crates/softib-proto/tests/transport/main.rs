//! The transport engine, tested through its verbs and its packets.

mod datagrams;
mod errors;
mod host;
mod hostile;
mod lossy;
mod memory;
mod migration;
mod pair;
mod queues;
mod recordings;
mod recovery;
mod seeded;
mod states;
mod transfers;
mod xrc;
