// The types of Grafana's own schema package, from which install-tools makes a JSON schema.
import type * as Board from "./node_modules/@grafana/schema/dist/types/raw/dashboard/x/types.gen";
import type * as Stat from "./node_modules/@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen";
import type * as Table from "./node_modules/@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen";
import type * as Graph from "./node_modules/@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen";

export interface Kinds {
  dashboard?: Board.Dashboard;
  stat?: Stat.Options;
  table?: Table.Options;
  timeseries?: Graph.Options;
}
