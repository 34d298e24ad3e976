//! Preloaded into Steward, so that tests can have public hosts without a packet leaving loopback.
//! A name in `.test` gets an address that looks public, and a connection to it goes to 127.0.0.1.
//! Every look-up is written to the file in `LOOKUPS_FILE`. It is built by `steward.rs`, on its own.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::transmute;

const LOOKS_PUBLIC: (&CStr, [u8; 4]) = (c"203.0.114.1", [203, 0, 114, 1]);
const NEXT_DEFINITION: *const c_void = usize::MAX as _;
const AF_INET: u16 = 2;
const EAI_NONAME: c_int = -2;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ipv4SocketAddress {
    family: u16,
    port: u16,
    address: [u8; 4],
    padding: [u8; 8],
}

type LookUp = unsafe extern "C" fn(*const c_char, usize, usize, usize) -> c_int;
type Connect = unsafe extern "C" fn(c_int, *const Ipv4SocketAddress, u32) -> c_int;

unsafe extern "C" {
    fn dlsym(handle: *const c_void, name: *const c_char) -> *const c_void;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: usize,
    hints: usize,
    found: usize,
) -> c_int {
    let text = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(std::env::var("LOOKUPS_FILE").unwrap());
    file.unwrap().write_all(format!("{text}\n").as_bytes()).unwrap();
    let address = match &*text {
        "localhost" | "rebound.test" => c"127.0.0.1",
        name if name.ends_with(".test") => LOOKS_PUBLIC.0,
        _ => return EAI_NONAME,
    };
    unsafe {
        let real: LookUp = transmute(dlsym(NEXT_DEFINITION, c"getaddrinfo".as_ptr()));
        real(address.as_ptr(), service, hints, found)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn connect(socket: c_int, to: *const Ipv4SocketAddress, length: u32) -> c_int {
    unsafe {
        let real: Connect = transmute(dlsym(NEXT_DEFINITION, c"connect".as_ptr()));
        if (*to).family == AF_INET && (*to).address == LOOKS_PUBLIC.1 {
            return real(socket, &Ipv4SocketAddress { address: [127, 0, 0, 1], ..*to }, length);
        }
        real(socket, to, length)
    }
}
