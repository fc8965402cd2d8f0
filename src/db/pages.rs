//! Where a page stands in its list.

pub struct Place {
    /// Counted no further than was asked.
    pub total: i64,
    /// The cursor of the page before it. None if that is the first page, or if there is none.
    pub previous: Option<i64>,
}

from_row!(Place { total, previous });
