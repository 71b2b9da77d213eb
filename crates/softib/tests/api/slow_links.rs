//! Whole transfers over throttled links, on the simulator's clock.

use std::time::Duration;

use futures_util::future::{join, join_all};
use softib::{Access, Builder, Connection, Listener, Memory, Node, Options, Simulation};

use crate::{SERVER, pattern};

const MEGABYTE: usize = 1_000_000;

/// Runs `test` on both link layers, with the server's node, and expects no failure.
fn simulate(rule: &str, test: impl Fn(&mut Simulation, &Node)) {
    let builder = Builder::new().nodes(["server", "a", "b", "c", "d"]).fault(rule);
    for builder in [builder.clone(), builder.roce()] {
        let mut simulation = builder.simulate().unwrap();
        let server = simulation.node("server").unwrap();
        test(&mut simulation, &server);
        assert_eq!(simulation.take_events(), []);
    }
}

/// The server's end and the other, for a new process on each of these nodes.
fn connect(
    simulation: &mut Simulation,
    server: &Node,
    nodes: &[&str],
) -> Vec<(Connection, Connection)> {
    let listener = Listener::bind(server, SERVER).unwrap();
    let connect = |name: &&str| {
        let (node, options) = (simulation.node(name).unwrap(), Options::new());
        let (passive, active) =
            simulation.run(join(listener.accept(), options.connect(&node, SERVER)));
        (passive.unwrap(), active.unwrap())
    };
    nodes.iter().map(connect).collect()
}

/// The megabits a second at which the transfer moves `length` bytes.
async fn rate<T>(
    clock: &Node,
    length: usize,
    transfer: impl Future<Output = softib::Result<T>>,
) -> f64 {
    let start = clock.now();
    transfer.await.unwrap();
    length as f64 * 8e-6 / (clock.now() - start).as_secs_f64()
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found / expected - 1.0).abs() <= share, "{found} for {expected}");
}

fn target(server: &Node, length: usize) -> Memory {
    server.register(length, Access::ALL).unwrap()
}

#[test]
fn writes_and_reads_go_at_the_bandwidth_until_it_is_healed() {
    for (to, megabits, length) in [("100Mb/s", 100.0, MEGABYTE), ("10Gb/s", 10_000.0, 4 * MEGABYTE)]
    {
        simulate(&format!("throttle server to={to}"), |simulation, server| {
            let (pairs, target) = (connect(simulation, server, &["a"]), target(server, length));
            let (active, data) = (&pairs[0].1, pattern(length, 1));
            simulation.run(async {
                assert_near(
                    rate(server, length, active.write(&data, target.remote())).await,
                    megabits,
                    0.03,
                );
                assert_near(
                    rate(server, length, active.read(target.remote(), length)).await,
                    megabits,
                    0.03,
                );
                server.fault("heal").unwrap();
                assert!(
                    rate(server, length, active.write(&data, target.remote())).await > 50_000.0
                );
            });
        });
    }
}

#[test]
fn four_senders_into_one_port_each_get_a_quarter() {
    for nodes in [["a", "b", "c", "d"], ["a"; 4]] {
        simulate("throttle server to=400Mb/s", |simulation, server| {
            let (pairs, target) =
                (connect(simulation, server, &nodes), target(server, 2 * MEGABYTE));
            let data = vec![1; target.len()];
            let writes = pairs
                .iter()
                .map(|(_, active)| rate(server, data.len(), active.write(&data, target.remote())));
            for found in simulation.run(join_all(writes)) {
                assert_near(found, 100.0, 0.1);
            }
        });
    }
}

#[test]
fn a_process_sends_at_full_speed_elsewhere_while_one_of_its_flows_is_paused() {
    simulate("throttle a to=10Mb/s", |simulation, server| {
        let pairs = connect(simulation, server, &["a", "b"]);
        let source = target(server, MEGABYTE);
        let (slow, fast) = simulation.run(join(
            rate(server, MEGABYTE, pairs[0].1.read(source.remote(), MEGABYTE)),
            async {
                server.sleep(Duration::from_millis(50)).await.unwrap();
                rate(server, MEGABYTE, pairs[1].1.read(source.remote(), MEGABYTE)).await
            },
        ));
        assert_near(slow, 10.0, 0.03);
        assert!(fast > 50_000.0, "{fast}");
    });
}

#[test]
fn waiting_for_a_very_slow_link_is_no_timeout_but_a_loss_still_is() {
    simulate("throttle server to=1Gb/s", |simulation, server| {
        let (pairs, target) = (connect(simulation, server, &["a"; 6]), target(server, 20_000));
        simulation.fault("throttle server to=20kb/s").unwrap();
        let data = pattern(target.len(), 2);
        let start = simulation.now();
        let both = pairs.iter().map(|(_, active)| async {
            active.write(&data, target.remote()).await.unwrap();
            assert!(active.read(target.remote(), data.len()).await.unwrap() == data);
        });
        simulation.run(join_all(both));
        // One after the other, they would take 96 s.
        assert!(simulation.now() - start < Duration::from_secs(100));

        simulation.fault("drop write count=1").unwrap();
        simulation.run(pairs[0].1.write(b"again", target.remote())).unwrap();
        assert_eq!(simulation.take_events()[0].kind, "fault_drop");
    });
}
