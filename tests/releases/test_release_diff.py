from dataclasses import replace

from revue_core import Settings
from revue_core.releases.publishing import publish_release
from revue_core.releases.release_diff import describe_release_changes


def test_diff_describes_changes_from_replaced_release(lake, demo_model):
    def publish_and_diff(model, settings, **options):
        return describe_release_changes(
            lake, publish_release(lake, model, settings, **options).name
        )

    deeper_settings = Settings(ranker={"layers": [8, 8]})
    smaller_model = replace(demo_model, stays=demo_model.stays.sort("date")[3:])
    assert publish_and_diff(demo_model, Settings(ranker={"layers": [8]}), source="may") == []
    assert publish_and_diff(smaller_model, deeper_settings, source="june") == [
        "-3 stays",
        "source: may -> june",
        "ranker.layers: [8] -> [8, 8]",
    ]
    reordered_model = replace(smaller_model, stays=smaller_model.stays.reverse())
    assert publish_and_diff(reordered_model, deeper_settings, source="june") == ["other stays"]
    assert publish_and_diff(reordered_model, deeper_settings, source="june", report="new") == [
        "the same model"
    ]
