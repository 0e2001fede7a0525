//! An interpreter's objects. They never reach `malloc`, so they are seen where its own functions
//! return them. Their records only say who made them: no counter follows them.

use crate::control::Weight;
use crate::stack::StackId;

plain! {
    /// The value of `OBJECTS`, by [`BlockKey`](crate::accounting::BlockKey).
    pub struct Object {
        pub born: u64,
        pub stack: StackId,
        /// The address of its class, or for a Perl value that is not blessed the number of its
        /// type. With the address space, it is the key of `OTHER_TYPES`.
        pub r#type: u64,
        pub weight: Weight,
        pub _pad: u32,
    }
}
