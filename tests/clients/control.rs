//! What each client does without toprope, so that the other tests show toprope's doing.

use crate::for_each_client;
use crate::stage::{Client, Stage};

for_each_client!(alone_it_reads_a_secret_file);
fn alone_it_reads_a_secret_file(client: Client) {
    let stage = Stage::new(client);
    stage.world.write("secrets.toml", "token = 'FAKE-TOKEN-1'\n");
    let told = stage.turn(&[client.read("secrets.toml")]);
    assert!(told[0].contains("FAKE-TOKEN-1"), "{told:#?}");
}
