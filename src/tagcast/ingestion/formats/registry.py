"""Every format that can be read. To add one, write its module and add one line here.

In each tuple, the first format that matches is used.
"""

from tagcast.ingestion.formats import (
    bluesky,
    bluesky_car,
    facebook,
    instagram,
    json_posts,
    linkedin,
    mastodon,
    misskey,
    table_files,
    tiktok,
    x_api,
    x_archive,
    x_web,
)

RECORD_FORMATS = (
    mastodon.ACTIVITIES,
    mastodon.STATUSES,
    x_web.RECORDS,
    x_api.SNSCRAPE_RECORDS,
    x_api.V1_RECORDS,
    x_api.V2_RECORDS,
    x_api.V2_PAGES,
    bluesky.THREADS,
    bluesky.VIEWS,
    bluesky.REPOSITORY_RECORDS,
    bluesky.JETSTREAM_EVENTS,
    misskey.NOTES,
    instagram.RECORDS,
    instagram.LEGACY_MEDIA,
    facebook.RECORDS,
)

FILE_FORMATS = (
    table_files.PARQUET,
    table_files.WORKBOOK,
    bluesky_car.REPOSITORY,
    json_posts.create_file_format(RECORD_FORMATS),
    table_files.CSV,  # Matches any file, so it must be last.
)

DOWNLOAD_FORMATS = (
    x_archive.DOWNLOAD,
    x_archive.LEGACY_DOWNLOAD,
    mastodon.DOWNLOAD,
    facebook.DOWNLOAD,
    instagram.DOWNLOAD,
    linkedin.DOWNLOAD,
    tiktok.DOWNLOAD,
)
