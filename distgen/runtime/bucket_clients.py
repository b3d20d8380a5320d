"""Clients of Amazon S3, Google Cloud Storage and Azure, with credentials from the standard environment."""

import os
from datetime import UTC, datetime, timedelta
from typing import Any

from obstore.store import from_url

# A store that never answers is given up after two waits, and one that refuses or fails after the retries.
CLIENT: Any = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "15min"}
RETRY: Any = {
    "max_retries": 12,
    "retry_timeout": timedelta(seconds=35),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=5), "base": 3},
}
# The names of a connection string's fields, and of the Azure command line's variables, in obstore.
_AZURE_FIELDS = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
    "AZURE_STORAGE_ACCOUNT": "account_name",
    "AZURE_STORAGE_KEY": "account_key",
}


def open_client(cloud: str, scheme: str, bucket: str) -> Any:
    options: dict[str, Any] = {}
    if cloud == "s3":
        options = _aws_options(bucket)
    elif cloud == "az":
        options = _azure_options()
    # Every default endpoint is https, so plain http is used only where the user's own endpoint says so.
    client = CLIENT | {"allow_http": True}
    return from_url(f"{scheme}://{bucket}", client_options=client, retry_config=RETRY, **options)


def _aws_options(bucket: str) -> dict[str, Any]:
    """What the AWS command line would use. obstore itself knows no profile and no single sign-on."""
    from botocore.configprovider import ConfiguredEndpointProvider
    from botocore.session import Session

    session = Session()
    credentials = session.get_credentials()
    endpoint = ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide()
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region") or "us-east-1"
    if endpoint:
        config = {"endpoint": endpoint.rstrip("/"), "region": region}
    else:
        config = {"region": bucket_region(session, bucket, region)}
    if credentials is None:
        return {"config": config | {"skip_signature": True}}  # A public bucket needs none.

    def provide() -> dict[str, Any]:
        key, secret, token = credentials.get_frozen_credentials()[:3]
        # botocore renews what has less than ten minutes left.
        expiry = datetime.now(UTC) + timedelta(minutes=9)
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": expiry}

    provide()  # An expired sign-on is reported now, in botocore's words.
    return {"config": config, "credential_provider": provide}


def bucket_region(session: Any, bucket: str, default: str) -> str:
    """obstore must sign for the bucket's own region. AWS names it even to those whom it refuses."""
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import ClientError

    config = Config(
        signature_version=UNSIGNED, connect_timeout=5, read_timeout=10, retries={"max_attempts": 3}
    )
    try:
        response = session.create_client("s3", default, config=config).head_bucket(Bucket=bucket)
    except ClientError as error:
        response = error.response
    return response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", default)


def _azure_options() -> dict[str, Any]:
    fields = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = dict(os.environ) | dict(field.strip().partition("=")[::2] for field in fields)
    return {"config": {ours: given[name] for name, ours in _AZURE_FIELDS.items() if given.get(name)}}
