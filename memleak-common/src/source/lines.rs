//! Finds an instruction's line in a CPython line table, a byte at a time.

/// A search through one table.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct LineSearch {
    minor: u32,
    /// The instruction, and the end of the entries so far, in bytes of code.
    wanted: u32,
    end: u32,
    line: u32,
    /// Before 3.11, 1 between the two bytes of an entry. Since then, 1 more than the bits that
    /// have been read of a line's difference, or 0 outside one.
    progress: u32,
    difference: u32,
}

impl LineSearch {
    #[inline(always)]
    pub fn new(minor: u16, first_line: u32, wanted: u32) -> Self {
        Self { minor: minor.into(), wanted, end: 0, line: first_line, progress: 0, difference: 0 }
    }

    /// The answer, once [`Self::take`] has said so or the table has ended. 0 is no line.
    #[inline(always)]
    pub fn line(&self) -> u32 {
        self.line
    }

    /// Takes the table's next byte, and says whether the line has been found.
    #[inline(always)]
    pub fn take(&mut self, byte: u8) -> bool {
        if self.minor < 11 { self.take_of_pair(byte) } else { self.take_of_location(byte) }
    }

    /// A length of code, and a change of line: after that code in 3.9, and before it in 3.10.
    #[inline(always)]
    fn take_of_pair(&mut self, byte: u8) -> bool {
        const NO_LINE: u8 = 0x80;
        self.progress ^= 1;
        if self.progress == 1 {
            self.end = self.end.wrapping_add(byte.into());
            return self.minor < 10 && self.end > self.wanted;
        }
        if self.minor == 10 && byte == NO_LINE {
            return self.ends_without_line();
        }
        self.add(byte.cast_signed().into())
    }

    /// Only an entry's first byte has its top bit set. It has the entry's form and its length.
    #[inline(always)]
    fn take_of_location(&mut self, byte: u8) -> bool {
        if byte & 0x80 != 0 {
            self.end = self.end.wrapping_add(2 * (u32::from(byte & 7) + 1));
            (self.progress, self.difference) = (0, 0);
            return match byte >> 3 & 15 {
                15 => self.ends_without_line(),
                13 | 14 => {
                    self.progress = 1;
                    false
                }
                form => self.add(form.saturating_sub(10).into()),
            };
        }
        if self.progress == 0 {
            return false;
        }
        // Six bits to a byte, the lowest first, and the lowest of all is the sign.
        self.difference |= u32::from(byte & 63).wrapping_shl(self.progress - 1);
        if byte & 64 != 0 {
            self.progress = self.progress.wrapping_add(6);
            return false;
        }
        self.progress = 0;
        let size = (self.difference >> 1).cast_signed();
        self.add(if self.difference & 1 != 0 { -size } else { size })
    }

    #[inline(always)]
    fn add(&mut self, lines: i32) -> bool {
        self.line = self.line.wrapping_add_signed(lines);
        self.end > self.wanted
    }

    #[inline(always)]
    fn ends_without_line(&mut self) -> bool {
        let is_found = self.end > self.wanted;
        if is_found {
            self.line = 0;
        }
        is_found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(minor: u16, table: &[u8], instructions: u32) -> Vec<u32> {
        let line = |index| {
            let mut search = LineSearch::new(minor, 100, 2 * index);
            table.iter().find(|&&byte| search.take(byte));
            search.line()
        };
        (0..instructions).map(line).collect()
    }

    #[test]
    fn pairs_change_the_line_after_their_code_in_3_9_and_before_it_in_3_10() {
        assert_eq!(lines(9, &[0, 1, 4, 127, 0, 3, 2, 0xff], 4), [101, 101, 231, 230]);
        assert_eq!(lines(10, &[4, 1, 2, 0x80, 0, 127, 2, 0xff], 4), [101, 101, 0, 227]);
    }

    #[test]
    fn each_form_of_location_has_its_own_change_of_line() {
        let (short, next_line, none) = ([0x81, 0x45], [0xd8, 4, 70], [0xf8]);
        // 100 lines on, with columns; and 3 back, without.
        let (long, bare) = ([0xf0, 0x48, 3, 0, 0x41, 1, 9], [0xe8, 7]);
        let table = [&short[..], &next_line, &none, &long, &bare].concat();
        assert_eq!(lines(11, &table, 6), [100, 100, 101, 0, 201, 198]);
    }
}
