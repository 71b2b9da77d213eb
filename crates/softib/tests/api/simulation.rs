use std::time::Duration;

use futures_util::future::{join, join_all};
use softib::{
    Builder, Connection, Error, Event, Listener, Options, Simulation, TransferError, Wait,
};

use crate::{SERVER, next, pattern};

const MESSAGES: usize = 20;

/// Sends through a bad network. Returns how many messages got through, the time and the events.
fn send_through_faults(seed: u64) -> (usize, Duration, Vec<Event>) {
    let loss = format!("drop any rate={}%", seed % 21);
    let rules = [
        &loss,
        "duplicate any rate=5%",
        "reorder any rate=5%",
        "corrupt any rate=1%",
        "delay any by=5us jitter=5us",
    ];
    let builder = rules
        .into_iter()
        .fold(Builder::new().nodes(["server", "client"]).seed(seed), Builder::fault);
    let mut simulation = builder.simulate().unwrap();
    let listener = Listener::bind(&simulation.node("server").unwrap(), SERVER).unwrap();
    let client = simulation.node("client").unwrap();
    let message = |index: usize| pattern(index * index * 37, index);

    let passive = simulation.spawn(async move {
        listener.request().await?.accept(&Options::new().depth(MESSAGES as u32)).await
    });
    let received = simulation.run(async {
        let active = Connection::connect(&client, SERVER).await.unwrap();
        let outcomes =
            join_all((0..MESSAGES).map(async |index| active.send(&message(index)).await)).await;
        let passive = passive.await.unwrap();
        let acknowledged = outcomes.iter().take_while(|outcome| outcome.is_ok()).count();
        for (index, outcome) in outcomes[acknowledged..].iter().enumerate() {
            let is_right = match outcome {
                Err(Error::Transfer(TransferError::RetryExceeded)) => true,
                Err(Error::Transfer(TransferError::Flushed)) => index > 0,
                _ => false,
            };
            assert!(is_right, "{outcomes:?}");
        }
        passive.disconnect().await.unwrap();
        let mut received = 0;
        while let Some(arrived) = passive.recv().await.unwrap() {
            assert!(arrived.data == message(received));
            received += 1;
        }
        assert!((acknowledged..=MESSAGES).contains(&received));
        received
    });
    (received, simulation.now(), simulation.take_events())
}

#[test]
fn under_faults_each_message_arrives_once_and_in_order_or_fails() {
    let complete = (0..105).filter(|seed| send_through_faults(*seed).0 == MESSAGES).count();
    assert!(complete > 90, "only {complete} runs were complete");
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(send_through_faults(10), send_through_faults(10));
    assert_ne!(send_through_faults(10), send_through_faults(10 + 21));
}

#[test]
fn two_thousand_connections_are_open_at_once() {
    open_and_use(2000);
}

#[test]
#[ignore = "takes minutes unless optimised; scripts/test runs it"]
fn a_hundred_thousand_connections_are_open_at_once() {
    open_and_use(100_000);
}

fn open_and_use(count: usize) {
    let mut simulation = Simulation::new(["server", "client"]).unwrap();
    let listener = Listener::bind(&simulation.node("server").unwrap(), SERVER).unwrap();
    let (client, options) =
        (simulation.node("client").unwrap(), Options::new().depth(1).max_message(8));
    simulation.run(async {
        let mut pairs = Vec::with_capacity(count);
        for _ in 0..count {
            let accept = async { listener.request().await?.accept(&options).await };
            let (passive, active) = join(accept, options.connect(&client, SERVER)).await;
            pairs.push((passive.unwrap(), active.unwrap()));
        }
        for (index, (passive, active)) in pairs.iter().enumerate() {
            active.send(&index.to_be_bytes()).await.unwrap();
            assert_eq!(next(passive).await, index.to_be_bytes());
        }
    });
    assert_eq!(simulation.take_events(), []);
}

#[test]
#[should_panic(expected = "deadlock")]
fn waiting_for_nothing_panics() {
    let mut simulation = Builder::new().simulate().unwrap();
    let listener = Listener::bind(&simulation.first_node().unwrap(), "127.0.0.1:1").unwrap();
    let _ = simulation.run(listener.accept());
}

#[test]
fn blocking_on_a_simulated_node_is_an_error_and_not_a_hang() {
    let simulation = Builder::new().simulate().unwrap();
    let error = simulation.first_node().unwrap().sleep(Duration::from_secs(1)).wait().unwrap_err();
    assert!(error.to_string().contains("Simulation::run"));
}

#[test]
#[should_panic(expected = "executor")]
fn blocking_inside_a_run_panics_and_does_not_hang() {
    let mut simulation = Builder::new().simulate().unwrap();
    let node = simulation.first_node().unwrap();
    let _ = simulation.run(async { node.sleep(Duration::from_secs(1)).wait() });
}

#[test]
fn a_rule_that_names_no_node_is_refused_with_the_nearest() {
    let simulation = Simulation::new(["server", "client"]).unwrap();
    let refusal = |rule| simulation.fault(rule).unwrap_err().to_string();
    assert!(refusal("drop any from=sever").ends_with("did you mean `drop any from=server`?"));
    assert!(refusal("down server:client").ends_with("no cable joins server and client"));
    assert!(refusal("crash switch").ends_with("switch is a switch, and this needs a node"));
}
