//! Generates etcd-client's gRPC clients with a compiler written in Rust, so that building leafd needs no `protoc`.

use std::error::Error;

use tonic_build::{CodeGenBuilder, manual};

pub struct Builder;

pub fn configure() -> Builder {
    Builder
}

impl Builder {
    pub fn build_server(self, wanted: bool) -> Self {
        assert!(!wanted, "only clients are generated");
        self
    }

    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> Result<(), Box<dyn Error>> {
        let descriptors = protox::compile(protos, includes)?;
        prost_build::Config::new().service_generator(Box::new(Clients)).compile_fds(descriptors)?;
        Ok(())
    }
}

struct Clients;

impl prost_build::ServiceGenerator for Clients {
    fn generate(&mut self, service: prost_build::Service, code: &mut String) {
        let mut client = manual::Service::builder().name(&service.proto_name).package(&service.package);
        for method in &service.methods {
            let mut call = manual::Method::builder()
                .name(&method.name)
                .route_name(&method.proto_name)
                .input_type(format!("super::{}", method.input_type))
                .output_type(format!("super::{}", method.output_type))
                .codec_path("tonic_prost::ProstCodec");
            if method.client_streaming {
                call = call.client_streaming();
            }
            if method.server_streaming {
                call = call.server_streaming();
            }
            client = client.method(call.build());
        }
        let tokens = CodeGenBuilder::new().build_transport(false).generate_client(&client.build(), "super");
        // The routes need the name as the .proto spells it, and etcd-client expects it in Rust's spelling.
        code.push_str(&tokens.to_string().replace("k_v_client", "kv_client").replace("KVClient", "KvClient"));
    }
}
