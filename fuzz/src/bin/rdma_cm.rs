#![no_main]

softib_fuzz::fuzz!(rdma_cm);
