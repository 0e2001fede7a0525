mod libraries;
mod prologues;
mod sources;

use super::*;

/// Without a debug file.
fn discover(elf: &Elf, choice: &Choice) -> Result<Discovery> {
    super::discover(elf, choice, || None)
}

fn choice(return_probes: bool) -> Choice {
    Choice { prefix: None, pools: Vec::new(), return_probes }
}

impl Discovery {
    fn cookies(&self, function: &str) -> Vec<Cookie> {
        self.probes.iter().filter(|it| it.function == function).map(|it| it.cookie).collect()
    }

    fn roles(&self, function: &str) -> Vec<Role> {
        self.cookies(function).iter().map(|cookie| cookie.role).collect()
    }
}
