//! `?q=` and `?page=`: which tags a list shows.

use std::ops::Range;

use axum::http::Uri;
use leafd_core::Refusal;
use leafd_core::segment::TagName;
use serde_json::{Value, json};

use crate::http::{number, parameter};

const PAGE_SIZE: usize = 20;

pub struct Search {
    /// In lower case.
    text: String,
    /// From 1.
    page: usize,
}

impl Search {
    pub fn of(uri: &Uri) -> Result<Self, Refusal> {
        let page = parameter(uri, "page").map_or(Ok(1), |page| number("page", &page, 1..=u32::MAX.into()))?;
        Ok(Self { text: parameter(uri, "q").unwrap_or_default().trim().to_lowercase(), page: page as usize })
    }

    pub fn finds(&self, name: &TagName) -> bool {
        self.text.is_empty() || name.as_str().to_lowercase().contains(&self.text)
    }

    /// Which of so many matches to show. A page past the end is the last, since a list can shrink under its reader.
    pub fn shown(&self, matches: usize) -> Range<usize> {
        let start = (self.page.min(pages(matches)) - 1) * PAGE_SIZE;
        start..matches.min(start + PAGE_SIZE)
    }

    pub fn list(&self, matches: usize, items: Vec<Value>) -> Value {
        json!({ "matches": matches, "page": self.page.min(pages(matches)), "pages": pages(matches), "items": items })
    }
}

fn pages(matches: usize) -> usize {
    matches.div_ceil(PAGE_SIZE).max(1)
}
