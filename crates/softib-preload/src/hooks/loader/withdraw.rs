//! Takes back the hooks of functions that this C library lacks.
//!
//! Programs ask for a newer function with `dlsym` or a weak reference, and have another way if there is none.

use super::image;
use crate::runtime::guard::contained;

/// # Safety
/// The loader is running constructors on this thread.
pub unsafe fn withdraw(names: &[&str]) {
    contained(|| {
        // SAFETY: the caller's promise.
        let (images, _) = unsafe { image::all() };
        let us = images.iter().find(|image| image.contains(withdraw as *const () as usize))?;
        let mut hooks = us.definitions();
        hooks.retain(|hook| hook.name.to_str().is_ok_and(|name| names.contains(&name)));
        for image in &images {
            for import in image.imports() {
                if import.is_weak && hooks.iter().any(|hook| hook.address == import.target) {
                    // SAFETY: null is what a weak reference to a missing function holds.
                    unsafe { image.rebind(&import, 0) };
                }
            }
        }
        us.undefine(hooks);
        Some(())
    });
}
