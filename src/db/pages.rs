//! Where a page stands in its list.

pub struct Place {
    /// The number of items in the list, counted only up to the limit that the caller gave.
    pub total: i64,
    /// The cursor of the previous page. This is `None` if the previous page is the first page, or if there is no
    /// previous page.
    pub previous: Option<i64>,
}

from_row!(Place { total, previous });
