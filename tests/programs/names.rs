//! Leaks from a generic method with a name outside ASCII, for each line of input.

mod shop {
    pub struct Basket<T>(pub T);

    impl<T: Clone> Basket<T> {
        #[inline(never)]
        pub fn füllen(&self) {
            std::hint::black_box(vec![self.0.clone(); 1000].leak());
        }
    }
}

fn main() {
    let lines = std::io::stdin().lines();
    println!("ready");
    for _ in lines {
        shop::Basket(7u32).füllen();
        println!("ok");
    }
}
