"""LinkedIn's data download. Its posts are in `Shares.csv`, which is read as a table."""

from tagcast.ingestion.files.csv_file import CsvFile
from tagcast.ingestion.files.options import ReadOptions
from tagcast.ingestion.formats.base import Download, DownloadFormat, Owner

_OTHER_FILES = (
    "Connections|Invitations|Positions|Ad_Targeting|Rich_Media|Rich Media|Email Addresses"
    "|PhoneNumbers|Registration|SearchQueries|Recommendations_(Given|Received)"
    "|Endorsement_(Given|Received)_Info"
)


def _find_owner(download: Download) -> Owner | None:
    """Return the name in `Profile.csv`. The download does not have the profile's handle."""
    for member in download.glob("Profile.csv"):
        file = CsvFile.open(member, ReadOptions())
        for _, _, cells in file.iter_records():
            profile = dict(zip(file.headers, cells or [], strict=False))
            if name := f"{profile.get('First Name', '')} {profile.get('Last Name', '')}".strip():
                return Owner(name, is_display_name=True)
    return None


DOWNLOAD = DownloadFormat(
    "LinkedIn download",
    post_pattern=r"Shares[^/]*\.csv",
    marker_pattern=rf"({_OTHER_FILES})(_\d+)?\.csv",
    signature=rb"ShareCommentary",
    find_owner=_find_owner,
    missing_posts_advice="Request the larger data archive, which includes Shares.csv",
)
