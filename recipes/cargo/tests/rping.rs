use std::process::Command;

fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    command
}

#[test]
fn a_client_reaches_its_server() {
    let mut server = command("rping -s -C 5 -p 7174").spawn().unwrap();
    assert!(command("softib wait 7174").status().unwrap().success());

    assert!(command("rping -c -a 127.0.0.1 -C 5 -V -p 7174").status().unwrap().success());
    assert!(server.wait().unwrap().success());
}
