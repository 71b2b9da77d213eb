//! Devices like real adapters, and devices that are unplugged.

use softib::{Builder, Error, Options};

use crate::{next, pair, pattern};

#[test]
fn messages_cross_with_every_shipped_profile() {
    for (profile, device, is_roce) in [
        ("connectx-5", "mlx5_0", false),
        ("connectx-7", "mlx5_0", false),
        ("e810", "irdma0", true),
        ("soft-roce", "rxe0", true),
    ] {
        let mut simulation =
            Builder::new().nodes(["server", "client"]).profile(profile).simulate().unwrap();
        let [server, client] = ["server", "client"].map(|name| simulation.node(name).unwrap());
        assert_eq!(server.with_device(device).unwrap().ports()[0].is_roce, is_roce);
        simulation.run(async {
            let (passive, active) = pair(&server, &client, &Options::default()).await;
            active.send(&pattern(3000, 1)).await.unwrap();
            assert_eq!(next(&passive).await, pattern(3000, 1));
        });
    }
}

#[test]
fn a_wrong_profile_or_capability_is_refused() {
    for (builder, cause) in [
        (Builder::new().profile("connectx-0"), "the profiles are"),
        (Builder::new().profile("\nhca_id: x\n"), "profile:2: "),
        (Builder::new().hide("magic"), "no capability called"),
    ] {
        let error = builder.simulate().err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn removing_its_device_ends_a_connection_and_a_new_process_finds_it_back() {
    let mut simulation = Builder::new().nodes(["server", "client"]).simulate().unwrap();
    let [server, client] = ["server", "client"].map(|name| simulation.node(name).unwrap());
    simulation.run(async {
        let (_passive, active) = pair(&server, &client, &Options::default()).await;
        server.fault("remove client").unwrap();
        let outcome = active.recv().await;
        assert!(matches!(outcome, Err(Error::DeviceFailed)), "{outcome:?}");
        server.fault("add client").unwrap();
    });
    let client = simulation.node("client").unwrap();
    simulation.run(pair(&server, &client, &Options::default()));
}
