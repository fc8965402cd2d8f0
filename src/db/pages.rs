//! Defines `Place`, which holds what is needed to show one page of a long list: the list's length, and the cursor of
//! the previous page.

pub struct Place {
    /// The number of items in the list, counted only up to the limit that the caller gave.
    pub total: i64,
    /// The cursor that fetches the previous page. This is `None` if there is no previous page. It is also `None` if the
    /// previous page is the first page, because the first page is fetched without a cursor.
    pub previous: Option<i64>,
}

from_row!(Place { total, previous });
