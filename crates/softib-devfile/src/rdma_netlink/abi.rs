//! The numbers of `rdma/rdma_netlink.h`. A test holds them against that header.

/// `RDMA_NL_NLDEV`, in its place in a message's type. The command is in the bits below.
pub const DEVICES: u16 = 5 << 10;

macro_rules! numbers {
    ($($module:ident $prefix:literal { $($name:ident = $value:literal,)* })*) => {
        $(pub mod $module {
            $(pub const $name: u16 = $value;)*
        })*

        #[cfg(all(test, feature = "stock"))]
        const ALL: &[(&str, u16)] = &[$($((concat!($prefix, stringify!($name)), $value),)*)*];
    };
}

numbers! {
    command "RDMA_NLDEV_CMD_" {
        GET = 1, SET = 2, NEWLINK = 3, DELLINK = 4, PORT_GET = 5, SYS_GET = 6, SYS_SET = 7, RES_GET = 9,
        RES_QP_GET = 10, GET_CHARDEV = 15, STAT_SET = 16, STAT_GET = 17, STAT_DEL = 18, STAT_GET_STATUS = 24,
    }
    attr "RDMA_NLDEV_ATTR_" {
        DEV_INDEX = 1, DEV_NAME = 2, PORT_INDEX = 3, CAP_FLAGS = 4, FW_VERSION = 5, NODE_GUID = 6,
        SYS_IMAGE_GUID = 7, SUBNET_PREFIX = 8, LID = 9, SM_LID = 10, LMC = 11, PORT_STATE = 12,
        PORT_PHYS_STATE = 13, DEV_NODE_TYPE = 14, RES_SUMMARY = 15, RES_SUMMARY_ENTRY = 16,
        RES_SUMMARY_ENTRY_NAME = 17, RES_SUMMARY_ENTRY_CURR = 18, RES_QP = 19, RES_QP_ENTRY = 20, RES_LQPN = 21,
        RES_RQPN = 22, RES_RQ_PSN = 23, RES_SQ_PSN = 24, RES_TYPE = 26, RES_STATE = 27, RES_PID = 28,
        RES_KERN_NAME = 29, NDEV_INDEX = 50, NDEV_NAME = 51, DEV_PROTOCOL = 67, CHARDEV_TYPE = 69,
        CHARDEV_NAME = 70, CHARDEV_ABI = 71, CHARDEV = 72, UVERBS_DRIVER_ID = 73, STAT_MODE = 74, STAT_RES = 75,
        STAT_HWCOUNTERS = 80, STAT_HWCOUNTER_ENTRY = 81, STAT_HWCOUNTER_ENTRY_NAME = 82,
        STAT_HWCOUNTER_ENTRY_VALUE = 83, STAT_HWCOUNTER_INDEX = 94,
    }
    system "RDMA_NLDEV_SYS_ATTR_" {
        NETNS_MODE = 66, COPY_ON_FORK = 93,
    }
}

#[test]
#[cfg(feature = "stock")]
fn our_numbers_match_the_header() {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let arguments = ["-fsyntax-only", "-include", "rdma/rdma_netlink.h", "-xc", "-"];
    let mut compiler = Command::new("cc").args(arguments).stdin(Stdio::piped()).spawn().unwrap();
    for (name, value) in ALL {
        writeln!(
            compiler.stdin.as_ref().unwrap(),
            "_Static_assert({name} == {value}, \"{name}\");"
        )
        .unwrap();
    }
    assert!(compiler.wait().unwrap().success());
}
