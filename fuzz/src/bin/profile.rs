#![no_main]

softib_fuzz::fuzz!(profile);
