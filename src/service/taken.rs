//! IDs of either scheme that have been taken, and are still to be written out.

use std::sync::Arc;

use super::{Arrival, IfMissing, Service, Snowflakes, Tag};
use crate::ids::buffer::Want;
use crate::ids::kind::Kind;
use crate::ids::name::TagName;
use crate::ids::refusal::Refusal;
use crate::ids::spans::Spans;

pub struct Taken {
    /// Whose positions `spans` are. Snowflake spans are IDs already.
    pub tag: Option<Arc<Tag>>,
    pub spans: Spans,
}

impl Taken {
    pub fn parts(&mut self) -> (Option<&Kind>, &mut Spans) {
        (self.tag.as_ref().map(|tag| tag.numbering()), &mut self.spans)
    }
}

impl From<Snowflakes> for Taken {
    fn from(ids: Snowflakes) -> Self {
        Self { tag: None, spans: ids.runs().collect() }
    }
}

impl Service {
    /// A tag's IDs, or snowflake IDs if no tag is named. It waits as far as needed.
    pub async fn take_from(
        self: &Arc<Self>,
        tag: Option<(TagName, IfMissing)>,
        want: Want,
        arrival: Arrival,
    ) -> Result<Taken, Refusal> {
        let Some((name, if_missing)) = tag else { return self.snowflakes(want, arrival).await.map(Taken::from) };
        let (tag, spans) = self.take(&name, want, if_missing, arrival).await?;
        Ok(Taken { tag: Some(tag), spans })
    }
}
